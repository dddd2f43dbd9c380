"""Short names for content, by which work is known to be the same or to have changed."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

import msgspec
import numpy as np

_SAMPLE_BYTES = 1 << 20
#: Up to this file size, the samples of a `fingerprint` cover every byte.
FINGERPRINT_COVERAGE_BYTES = 3 * _SAMPLE_BYTES


def compute_cache_key(*values: object) -> str:
    """Return 16 hexadecimal digits that depend only on `values` and their order.

    Dataclasses, structs and named tuples count by their fields' values, so renaming a class or a
    field invalidates nothing. A path counts by its text, not by its file's content.

    Raises:
        TypeError: For a value whose type has no encoding here.
    """
    encoded = json.dumps(values, default=_encode_value, sort_keys=True)
    return hashlib.sha256(encoded.encode()).hexdigest()[:16]


def _encode_value(value: object) -> object:
    match value:
        case bytes():
            return {"sha256": hashlib.sha256(value).hexdigest()}
        case np.ndarray() if not value.dtype.hasobject:
            return [value.dtype.str, value.shape, value.tobytes()]
        case np.generic():
            return value.item()
        case PurePath():
            return str(value)
        case Mapping():
            return dict(value)
        case msgspec.Struct():
            return msgspec.structs.astuple(value)
        case _ if dataclasses.is_dataclass(value):
            return [getattr(value, field.name) for field in dataclasses.fields(value)]
    raise TypeError(f"a value of type {type(value).__name__} cannot be part of a cache key")


def digest_of(*parts: str | bytes | Sequence[int]) -> str:
    """Return the digest that format 1 stores in file names, fingerprints and image keys.

    Its encoding of strings, bytes and sequences of integers must never change. Anything that only
    identifies reusable work takes `compute_cache_key`.
    """
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else repr(part).encode())
    return digest.hexdigest()[:16]


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file's whole content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(files: Sequence[Path]) -> str:
    """Recognises files that have moved, without reading all of a slide."""
    sizes = [file.stat().st_size for file in files]
    size, samples = max(sizes), []
    with files[sizes.index(size)].open("rb") as largest:
        for start in sorted({0, max(size - _SAMPLE_BYTES, 0) // 2, max(size - _SAMPLE_BYTES, 0)}):
            largest.seek(start)
            samples.append(largest.read(_SAMPLE_BYTES))
    return digest_of(sizes, *samples)


def change_stamps(files: Sequence[Path]) -> list[tuple[int, int]]:
    """Return each file's size and modification time, to complement a fingerprint.

    `st_ctime` is left out: a Finder tag or a sync client changes it, and on Windows no edit does.
    """
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]
