"""Finding input files, and writing output so that a half-written file never looks finished."""

import io
import os
import tempfile
import time
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import IO

from somapoint.errors import InputError

PathLike = str | os.PathLike[str]
#: Of a file that is read whole, once unpacked. A million of QuPath's outlines take 0.8 GB.
MAX_READ_BYTES = 1 << 30
_REPLACE_RETRY_DELAYS_S = (0.05, 0.15, 0.3, 0.5, 1.0)


def files_in(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """`path` if it is a file, else the visible files in it that have one of `suffixes`."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(path, "there is no such file or folder", "Check the path")
    return sorted(
        file
        for file in path.iterdir()
        if file.name.lower().endswith(suffixes) and not file.name.startswith(".") and file.is_file()
    )


def name_key(name: str) -> str:
    """macOS stores accents decomposed; other systems do not."""
    return unicodedata.normalize("NFC", name)


def read_within_limit(file: IO[bytes] | io.BufferedIOBase, path: Path) -> bytes:
    """An archive's content is measured first, without being kept."""
    file.seek(MAX_READ_BYTES)
    if file.read(1):
        raise InputError(
            path,
            f"holds more than the limit of {MAX_READ_BYTES / 2**30:g} GiB",
            "Export only the annotations, without the detections",
        )
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return file.read(size)


def make_folder(folder: Path) -> None:
    """Create `folder` and prove it writable, before any long work depends on it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            folder, f"cannot write in this folder ({error.strerror})", "Choose another --out"
        ) from error


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """A hidden path to write to. Whatever has not been renamed by the end is removed."""
    draft = folder / f".{os.urandom(6).hex()}.partial"
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def replace_file(source: Path, destination: Path) -> None:
    """Rename `source` over `destination`, retrying a PermissionError for two seconds.

    Windows raises it while a virus scanner, a sync client or Excel has either file open.
    """
    for delay_s in _REPLACE_RETRY_DELAYS_S:
        try:
            source.replace(destination)
        except PermissionError:
            time.sleep(delay_s)
        else:
            return
    source.replace(destination)


def sync_file(path: Path) -> None:
    """Flush `path` to the disk. Windows requires write access for that."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def numbered(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}-{number}" for number in count(2))


def write_whole(path: Path, content: bytes) -> None:
    """Replace `path` with `content` in one step, without the check of `ownership.write_output`.

    Only for somapoint's internal files: records, caches and checkpoints.
    """
    with written_together({path: content}):
        pass


@contextmanager
def written_together(contents: Mapping[Path, bytes]) -> Iterator[None]:
    """All is on the disk before the block runs, and in place after: a full disk changes nothing."""
    with ExitStack() as cleaning:
        drafts = {path: cleaning.enter_context(draft_in(path.parent)) for path in contents}
        for path, draft in drafts.items():
            with draft.open("wb") as file:
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
        yield
        for path, draft in drafts.items():
            replace_file(draft, path)
