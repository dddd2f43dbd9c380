"""The ownership check: only a file that somapoint wrote, and that is unmodified, is replaced.

The SHA-256 of each output is stored in a hidden directory beside it. Neither its directory's path
nor a timestamp is stored, so a copied, moved or synchronised directory is still recognised.

A path that the user chose is checked with `require_replaceable` before long work, and written with
`write_output`. A name that somapoint chooses comes from `select_output_stem`, or from
`write_available_output` for a single file.

`owner` is the kind of output, such as "annotations". An output replaces only one of the same owner,
so detections never replace the clicks that `write_geojson` saved under the same name.
"""

import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from somapoint.digests import hash_file
from somapoint.errors import InputError
from somapoint.files import draft_in, name_key, numbered, replace_file, sync_file, write_whole
from somapoint.progress import Progress

CHECKSUM_DIRECTORY = ".somapoint-checksums"
#: Decides from its content whether a file is replaceable. It is consulted only if the owner has
#: stored no checksum: for a file from release 0.1.0, or one copied without the hidden directory.
Recognizer = Callable[[Path], bool]


class _ChecksumRecord(msgspec.Struct, frozen=True):
    version: Literal[1] = msgspec.field(name="version")
    owner: str = msgspec.field(name="owner")
    #: The new content and the one that it replaces, since the process may stop between the two.
    checksums: list[str] = msgspec.field(name="sha256")


def is_replaceable(
    path: Path, recognizer: Recognizer | None = None, *, owner: str | None = ""
) -> bool:
    """Return whether `path` is absent, or is an unmodified output of `owner` (None: of any)."""
    if not os.path.lexists(path):
        return True
    if path.is_symlink() or not path.is_file():
        return False
    if (record := _read_record(path)) and owner in (None, record.owner):
        return hash_file(path) in record.checksums
    return recognizer is not None and recognizer(path)


def require_replaceable(
    path: Path, recognizer: Recognizer | None = None, *, owner: str = ""
) -> None:
    """Raise InputError unless `is_replaceable`."""
    if not is_replaceable(path, recognizer, owner=owner):
        cause = _describe_conflict(path, owner)
        raise InputError(path, cause, "Choose another output path, or move this file")


def select_output_stem(
    directory: Path,
    stem: str,
    suffixes: Sequence[str],
    progress: Progress,
    *,
    reserved_stems: Collection[str] = (),
    recognizer: Recognizer | None = None,
    owner: str | None = "",
) -> str:
    """Return the first of `stem`, `stem-2`, ... that is replaceable with every suffix.

    Args:
        progress: Receives a note for each file that is kept.
        reserved_stems: Stems to skip, such as those of the run's other outputs. Case is ignored.
    """
    reserved = {reserved_stem.casefold() for reserved_stem in reserved_stems}
    kept: list[tuple[Path, str]] = []
    for candidate in (name for name in numbered(stem) if name.casefold() not in reserved):
        outputs = [(directory / f"{candidate}{suffix}", suffix) for suffix in suffixes]
        conflicts = [
            (path, suffix)
            for path, suffix in outputs
            if not is_replaceable(path, recognizer, owner=owner)
        ]
        if not conflicts:
            break
        kept += conflicts
    for path, suffix in kept:
        cause = _describe_conflict(path, owner)
        progress.note(f"{path} {cause}, so it is kept. The new output is {candidate}{suffix}.")
    return candidate


def write_available_output(
    path: Path,
    content: bytes,
    progress: Progress,
    *,
    reserved_stems: Collection[str] = (),
    owner: str = "",
) -> Path:
    """Write to `path`, or to a numbered name if it is not replaceable. Return the path written."""
    stem = select_output_stem(
        path.parent,
        path.stem,
        [path.suffix],
        progress,
        reserved_stems=reserved_stems,
        recognizer=lambda existing: has_content(existing, content),
        owner=owner,
    )
    write_output(path.with_stem(stem), content, owner=owner)
    return path.with_stem(stem)


def write_output(
    path: Path, content: bytes, recognizer: Recognizer | None = None, *, owner: str = ""
) -> None:
    """Write `content` atomically, and store its checksum.

    Raises:
        InputError: If `path` has other content and is not replaceable, or is open in a program
            that locks it.
    """
    with stage_output(path, recognizer, owner=owner) as draft_path:
        draft_path.write_bytes(content)


@contextmanager
def stage_output(
    path: Path, recognizer: Recognizer | None = None, *, owner: str = ""
) -> Iterator[Path]:
    """Like `write_output`, for a streaming writer: yield a temporary path to write to."""
    with draft_in(path.parent) as draft_path:
        yield draft_path
        checksum = hash_file(draft_path)
        if path.is_file() and hash_file(path) == checksum:
            store_checksum(path, checksum, owner=owner)
            return
        sync_file(draft_path)
        require_replaceable(path, recognizer, owner=owner)
        store_checksum(path, checksum, owner=owner)
        replace_output(draft_path, path)


def replace_output(draft_path: Path, path: Path) -> None:
    """Rename a draft over the replaceable `path`. Raise InputError if a program locks that."""
    try:
        replace_file(draft_path, path)
    except PermissionError as error:
        raise InputError(
            path,
            f"cannot be replaced ({error.strerror})",
            "Close it in Excel or any other program, and run the command again",
        ) from error


def remove_output(path: Path, recognizer: Recognizer | None = None, *, owner: str = "") -> bool:
    """Delete `path` and its checksum if it is replaceable. Return whether it is now absent."""
    if not is_replaceable(path, recognizer, owner=owner):
        return False
    path.unlink(missing_ok=True)
    record_path = _get_record_path(path)
    record_path.unlink(missing_ok=True)
    if record_path.parent.is_dir() and not any(record_path.parent.iterdir()):
        record_path.parent.rmdir()
    return True


def store_checksum(path: Path, checksum: str, *, owner: str = "") -> None:
    """Record that the replaceable `path` is about to get content with this SHA-256."""
    checksums = [checksum, hash_file(path)] if path.is_file() else [checksum]
    record_path = _get_record_path(path)
    record_path.parent.mkdir(exist_ok=True)
    write_whole(record_path, msgspec.json.encode(_ChecksumRecord(1, owner, checksums)))


def read_checksums(path: Path) -> list[str]:
    """Return the SHA-256 values stored for `path`; none if its record is missing or unreadable."""
    return record.checksums if (record := _read_record(path)) else []


def has_content(path: Path, content: bytes) -> bool:
    return path.stat().st_size == len(content) and path.read_bytes() == content


def _describe_conflict(path: Path, owner: str | None) -> str:
    if (record := _read_record(path)) and owner not in (None, record.owner):
        return "is the output of another command or image"
    return "was not written by somapoint, or has been modified since"


def _read_record(path: Path) -> _ChecksumRecord | None:
    try:
        return msgspec.json.decode(_get_record_path(path).read_bytes(), type=_ChecksumRecord)
    except FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError:
        return None


def _get_record_path(path: Path) -> Path:
    name_digest = hashlib.sha256(os.fsencode(name_key(path.name))).hexdigest()[:16]
    return path.parent / CHECKSUM_DIRECTORY / f"{name_digest}.json"
