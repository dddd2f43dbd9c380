"""Files that clients upload or fetch, named by their content. No client ever names a path."""

import hashlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from somapoint.errors import InputError
from somapoint.files import draft_in, replace_file, write_whole


@dataclass(frozen=True)
class FileStore:
    folder: Path

    def has(self, file_id: str) -> bool:
        return (self.folder / file_id).is_file()

    def path(self, file_id: str) -> Path:
        if not self.has(file_id):
            raise InputError(file_id, "the server has no such file", "Upload it to /v1/files")
        return self.folder / file_id

    def add(self, content: bytes) -> str:
        file_id = hashlib.sha256(content).hexdigest()
        # Windows cannot replace a file that is open for download, and its content is the same.
        if not self.has(file_id):
            write_whole(self.folder / file_id, content)
        return file_id

    async def receive(self, chunks: AsyncIterator[bytes]) -> str:
        digest = hashlib.sha256()
        with draft_in(self.folder) as draft:
            with draft.open("wb") as file:
                async for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
            if not self.has(digest.hexdigest()):
                replace_file(draft, self.folder / digest.hexdigest())
        return digest.hexdigest()
