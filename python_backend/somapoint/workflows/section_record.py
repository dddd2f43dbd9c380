"""The stored record of one section's results, and of a failed rerun that left them in place."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from somapoint.cells.section import Section
from somapoint.digests import FINGERPRINT_COVERAGE_BYTES, digest_of, fingerprint, hash_file
from somapoint.images.opening import image_stem
from somapoint.serialization import check_version, translate_decoding_errors

RECORD_VERSION = 2
FAILURE_VERSION = 1


class Source(NamedTuple):
    """Which section results belong to. `image` is the file's name, with any scene."""

    image: str
    image_path: str
    fingerprint: str = ""

    @property
    def stem(self) -> str:
        return image_stem(Path(self.image))

    @property
    def id(self) -> str:
        """The digest in the names of the section's record and audits."""
        return digest_of(self.image, self.image_path)

    def replaces(self, earlier: Source) -> bool:
        moved = earlier.fingerprint == self.fingerprint and not Path(earlier.image_path).exists()
        return earlier.image == self.image and (earlier.image_path == self.image_path or moved)


@dataclass(frozen=True)
class SectionRecord:
    source: Source
    section: Section
    #: The cache key of everything that the results depend on.
    results_key: str = ""
    #: The output files' shared stem, and each one's SHA-256 by its suffix.
    output_stem: str = ""
    checksums: Mapping[str, str] = field(default_factory=dict)
    #: Set only for a record of version 1, whose checksums are sampled fingerprints.
    version_1_mtime_ns: int | None = None

    def get_paths(self, directory: Path) -> dict[str, Path]:
        """Return the output files by suffix."""
        return {suffix: directory / f"{self.output_stem}{suffix}" for suffix in self.checksums}

    def matches_file(self, path: Path) -> bool:
        """Return whether `path` is one of the output files and has the recorded checksum."""
        if path not in self.get_paths(path.parent).values() or not path.is_file():
            return False
        checksum = hash_file(path) if self.version_1_mtime_ns is None else fingerprint([path])
        return checksum == self.checksums[path.name.removeprefix(self.output_stem)]

    def is_unmodified(self, path: Path) -> bool:
        """Like `matches_file`, but False if an edit could have missed a fingerprint's samples."""
        if not self.matches_file(path):
            return False
        status = path.stat()
        return (
            self.version_1_mtime_ns is None
            or status.st_size <= FINGERPRINT_COVERAGE_BYTES
            or status.st_mtime_ns <= self.version_1_mtime_ns
        )


class RerunFailure(msgspec.Struct, frozen=True):
    """Why the latest run on a section failed, while the result of an earlier run is kept."""

    cause: str = msgspec.field(name="cause")
    #: False if the run was refused for its options and updated no other section either.
    is_in_tables: bool = msgspec.field(name="in_tables")
    version: int = msgspec.field(name="version", default=FAILURE_VERSION)


class _Header(msgspec.Struct):
    version: int = msgspec.field(name="version")


class _StoredRecord(_Header):
    #: The image's name, path and fingerprint.
    source: tuple[str, str, str] = msgspec.field(name="source")
    section: dict[str, Any] = msgspec.field(name="section")
    results_key: str = msgspec.field(name="key")
    output_stem: str = msgspec.field(name="name")
    #: By suffix: a fingerprint in version 1, a SHA-256 in version 2.
    checksums: dict[str, str] = msgspec.field(name="files")


def encode_section_record(record: SectionRecord) -> bytes:
    source = record.source
    stored = _StoredRecord(
        version=RECORD_VERSION,
        source=(source.image, source.image_path, source.fingerprint),
        section=record.section.to_json(),
        results_key=record.results_key,
        output_stem=record.output_stem,
        checksums=dict(record.checksums),
    )
    return msgspec.json.encode(stored)


def read_section_record(path: Path) -> SectionRecord:
    """Read a record of any version. Raise InputError if it is damaged or newer."""
    with _read_versioned(path, RECORD_VERSION) as (content, version):
        stored = msgspec.json.decode(content, type=_StoredRecord)
        return SectionRecord(
            Source(*stored.source),
            Section.from_json(stored.section),
            stored.results_key,
            stored.output_stem,
            stored.checksums,
            path.stat().st_mtime_ns if version == 1 else None,
        )


def read_rerun_failure(path: Path) -> RerunFailure | None:
    if not path.exists():
        return None
    with _read_versioned(path, FAILURE_VERSION) as (content, _):
        return msgspec.json.decode(content, type=RerunFailure)


@contextmanager
def _read_versioned(path: Path, supported_version: int) -> Iterator[tuple[bytes, int]]:
    """Yield the file's content and version, and turn decoding errors into InputError."""
    with translate_decoding_errors(path, "the record", "Delete it and detect again"):
        content = path.read_bytes()
        version = msgspec.json.decode(content, type=_Header).version
        check_version(version, supported_version)
        yield content, version
