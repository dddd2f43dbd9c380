"""Where results go, without ever replacing a file that is not ours or is another image's.

A hidden folder holds a record of each section, from which the study's tables and report are made,
and the blocks of any run that has not finished.
"""

import glob
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import msgspec
from filelock import FileLock

from somapoint.annotations.artefacts import create_annotations
from somapoint.cells.counts_file import Row, section_rows
from somapoint.cells.detections_file import has_provenance
from somapoint.cells.region_counts import RegionCount
from somapoint.cells.section import Section
from somapoint.digests import fingerprint, hash_file
from somapoint.errors import InputError
from somapoint.files import make_folder, replace_file, sync_file, write_whole, written_together
from somapoint.images.listing import files_of_image
from somapoint.images.opening import image_stem
from somapoint.ownership import remove_output, replace_output, select_output_stem, store_checksum
from somapoint.progress import SILENT, Progress
from somapoint.workflows.artefact_files import update_artefact_file
from somapoint.workflows.counts_table import CountsTable, SectionKey
from somapoint.workflows.section_record import (
    RerunFailure,
    SectionRecord,
    Source,
    encode_section_record,
    read_rerun_failure,
    read_section_record,
)

_HIDDEN = ".somapoint"


@dataclass(frozen=True)
class ImageResult:
    """One scene's outcome: files and counts, or an error."""

    image: Path
    #: The file in the first of the formats.
    detections: Path | None = None
    #: Parents come before their children, so the first is of all that was searched.
    counts: tuple[RegionCount, ...] = ()
    error: InputError | None = None
    files: tuple[Path, ...] = ()
    #: The annotations that show the left-out areas, if there are any.
    artefacts: Path | None = None


@dataclass(frozen=True)
class Workplace:
    """A section's folder of unfinished work."""

    folder: Path
    image: str

    def for_inputs(self, key: str, progress: Progress) -> Path:
        if self.folder.exists() and not (self.folder / key).exists():
            progress.note(
                f"{self.image}: the model, image or settings have changed, so it starts over."
            )
            shutil.rmtree(self.folder)
        (self.folder / key).mkdir(parents=True, exist_ok=True)
        return self.folder / key


class ResultsFolder:
    """Several runs may share one: each publishes a section's results under a lock."""

    def __init__(self, folder: Path, progress: Progress = SILENT) -> None:
        make_folder(folder)
        make_folder(folder / _HIDDEN)
        self.folder, self.hidden = folder, folder.resolve() / _HIDDEN
        self.lock = FileLock(self.hidden / "lock")
        self._progress = progress
        self._table = CountsTable(folder, self.hidden / "counts.sha256", self._read_rows, progress)

    @classmethod
    def existing(cls, folder: Path) -> ResultsFolder:
        if not any((folder / _HIDDEN).glob("*.json")):
            raise InputError(folder, "holds no results", "Give the --out of `somapoint detect`")
        return cls(folder)

    @contextmanager
    def working_on(self, source: Source) -> Iterator[Workplace]:
        """Yield the section's block directory, and delete it on success.

        The caller must hold the section through `own_turn`.
        """
        # The path has no image name, because Windows limits paths to 260 characters.
        workplace = Workplace(self.hidden / f"{source.id}.blocks", source.image)
        yield workplace
        for directory in self.hidden.glob(f"*{source.id}.blocks"):
            shutil.rmtree(directory, ignore_errors=True)

    def finished(self, source: Source, key: str, endings: Sequence[str]) -> ImageResult | None:
        """The results of an earlier run with the same inputs, if they are all as it left them."""
        with self.lock:
            if not (record_path := self._own_file(source, ".json")).exists():
                return None
            record = read_section_record(record_path)
            paths = [self.folder / f"{record.output_stem}{ending}" for ending in endings]
            if record.results_key != key or not all(map(record.matches_file, paths)):
                return None
            failure_path = self._own_file(source, ".failure")
            if failure_path.exists() or not self._table.is_current():
                rows = section_rows(record.section, paths[0].name)
                with self._table.stage_rows([source[:2]], rows):
                    failure_path.unlink(missing_ok=True)
            return self._complete_result(record, paths)

    def publish(
        self, source: Source, key: str, drafts: Mapping[str, Path], section: Section
    ) -> ImageResult:
        """Move the finished files into place, by their endings, and put the counts in the table."""
        for draft in drafts.values():
            sync_file(draft)
        checksums = {suffix: hash_file(draft) for suffix, draft in drafts.items()}
        with self.lock:
            similar = self._records_like(source)
            earlier = [record for record in similar if source.replaces(record.source)]
            reserved_stems = [record.output_stem for record in similar if record not in earlier]
            stem = self._select_stem(source, checksums, earlier, reserved_stems)
            paths = {suffix: self.folder / f"{stem}{suffix}" for suffix in drafts}
            for suffix, path in paths.items():
                store_checksum(path, checksums[suffix], owner=source.id)
            for previous in earlier:
                if (previous.results_key, previous.output_stem) == (key, stem):
                    checksums = {**previous.checksums, **checksums}
            record = SectionRecord(source, section, key, stem, checksums)
            with self._stage_record(record, earlier, next(iter(paths.values())).name):
                # Excel may have the CSV open. Failing on it first leaves every format unchanged.
                for suffix in sorted(drafts, key=lambda suffix: suffix != ".csv"):
                    replace_output(drafts[suffix], paths[suffix])
                self._remove_stale_files(record, earlier)
            for previous in earlier:
                if previous.output_stem not in (stem, ""):
                    update_artefact_file(self.folder, previous.output_stem, [], self._progress)
            return self._complete_result(record, list(paths.values()))

    def record_failure(
        self, path: Path, image: str, error: InputError, has_updated_others: bool
    ) -> bool:
        """Store a section's failure. Return whether it has an earlier result, which is kept.

        A section without one gets a row with a blank count. For a kept result, the report gives
        the failure. So do the tables, unless the image is unchanged and the run has updated no
        other section: then its options were at fault, and every table is still consistent.
        """
        image_fingerprint, modified_at_s = _inspect_image_files(path)
        source = Source(image, str(path.resolve()), image_fingerprint)
        with self.lock:
            earlier = [r for r in self._records_like(source) if source.replaces(r.source)]
            counted = [r for r in earlier if not r.section.failure and self._has_files(r)]
            if not counted:
                self._store_failed_section(source, error, earlier)
            for record in counted:
                is_changed = (
                    record.source.fingerprint != image_fingerprint
                    or modified_at_s > record.section.counted_at_s
                )
                self._store_rerun_failure(record, error, is_changed or has_updated_others)
        return bool(counted)

    def list_later_scenes(self, path: Path) -> list[str]:
        """Return the names of the recorded scenes of the image at `path`, except the first."""
        pattern = f"{glob.escape(image_stem(path))}-scene*.json"
        with self.lock:
            sources = [read_section_record(p).source for p in sorted(self.hidden.glob(pattern))]
        return [source.image for source in sources if source.image_path == str(path.resolve())]

    def check_counts(self) -> None:
        """Raise InputError now if updating counts.csv would need a record that is unreadable."""
        with self.lock:
            if not self._table.is_current():
                self._read_records()

    def flush_counts(self) -> None:
        """Rebuild counts.csv if another program had it open during the run."""
        with self.lock:
            self._table.flush()

    def sections(self) -> list[Section]:
        """By name. One whose files have all been deleted has left the study."""
        return [r.section for r in self._read_records() if r.section.failure or self._has_files(r)]

    def read_rerun_failure(self, section: Section) -> RerunFailure | None:
        """Return the failure of the latest run, if `section` is the result of an earlier one."""
        source = Source(section.image, section.image_path)
        return read_rerun_failure(self._own_file(source, ".failure"))

    def geojson_of(self, section: Section) -> Path:
        source = Source(section.image, section.image_path)
        record = read_section_record(self._own_file(source, ".json"))
        for suffix, path in record.get_paths(self.folder).items():
            if suffix.startswith(".geojson") and record.matches_file(path):
                return path
        raise InputError(
            section.image,
            "has no GeoJSON file of its cells, or an edited one",
            "Detect again with --format geojson",
        )

    def audit_file(self, section: Section) -> Path:
        return self._own_file(Source(section.image, section.image_path), ".audits")

    def _complete_result(self, record: SectionRecord, paths: Sequence[Path]) -> ImageResult:
        """The artefacts' file derives from the record, so a rerun restores it."""
        section = record.section
        annotations = create_annotations(section.artefacts, (section.z, section.t))
        return ImageResult(
            Path(record.source.image_path),
            paths[0],
            tuple(section.counts),
            files=tuple(paths),
            artefacts=update_artefact_file(
                self.folder, record.output_stem, annotations, self._progress
            ),
        )

    def _select_stem(
        self,
        source: Source,
        checksums: Mapping[str, str],
        earlier: Sequence[SectionRecord],
        reserved_stems: Sequence[str],
    ) -> str:
        recorded_paths = {p for record in earlier for p in record.get_paths(self.folder).values()}

        def is_own_output(path: Path) -> bool:
            if any(record.is_unmodified(path) for record in earlier):
                return True
            # Replacing equal content loses nothing. An equal table might be another image's.
            is_same_section = path in recorded_paths or has_provenance(path)
            return is_same_section and hash_file(path) in checksums.values()

        if ".csv" in checksums:
            reserved_stems = [*reserved_stems, self._table.select_path().stem]
        return select_output_stem(
            self.folder,
            source.stem,
            list(checksums),
            self._progress,
            reserved_stems=reserved_stems,
            recognizer=is_own_output,
            owner=source.id,
        )

    def _remove_stale_files(self, record: SectionRecord, earlier: Sequence[SectionRecord]) -> None:
        """Delete unmodified earlier files, which would pass for other formats of `record`."""
        current_paths = record.get_paths(self.folder).values()
        for previous in earlier:
            for path in previous.get_paths(self.folder).values():
                try:
                    if path not in current_paths:
                        remove_output(path, previous.is_unmodified, owner=previous.source.id)
                except PermissionError as error:
                    self._progress.note(
                        f"{path} is out of date, but cannot be deleted ({error.strerror})."
                    )

    def _store_failed_section(
        self, source: Source, error: InputError, earlier: Sequence[SectionRecord]
    ) -> None:
        section = Section(source.image, source.image_path, failure=error.cause)
        record = SectionRecord(source, section)
        # A version-1 record of a failure may list the files of an earlier run.
        for previous in earlier:
            paths = previous.get_paths(self.folder).items()
            if checksums := {s: hash_file(p) for s, p in paths if previous.is_unmodified(p)}:
                record = SectionRecord(source, section, "", previous.output_stem, checksums)
        with self._stage_record(record, earlier, ""):
            pass

    def _store_rerun_failure(
        self, record: SectionRecord, error: InputError, is_in_tables: bool
    ) -> None:
        path = self._own_file(record.source, ".failure")
        previous = read_rerun_failure(path)
        failure = RerunFailure(
            error.cause, is_in_tables or bool(previous and previous.is_in_tables)
        )
        staged_rows = (
            self._table.stage_rows([record.source[:2]], self._get_rows(record, failure))
            if failure.is_in_tables
            else nullcontext()
        )
        with staged_rows:
            write_whole(path, msgspec.json.encode(failure))

    @contextmanager
    def _stage_record(
        self, record: SectionRecord, earlier: Sequence[SectionRecord], detections_file: str
    ) -> Iterator[None]:
        """Store `record` and its rows in place of `earlier` once the block has moved its files."""
        source = record.source
        stale_keys = [each.source[:2] for each in (record, *earlier)]
        with self._table.stage_rows(stale_keys, section_rows(record.section, detections_file)):
            with written_together({self._own_file(source, ".json"): encode_section_record(record)}):
                yield
            for each in (record, *earlier):
                self._own_file(each.source, ".failure").unlink(missing_ok=True)
            for moved in (each.source for each in earlier if each.source.id != source.id):
                if (audits := self._own_file(moved, ".audits")).exists():
                    replace_file(audits, self._own_file(source, ".audits"))
                self._own_file(moved, ".json").unlink()

    def _read_rows(self) -> dict[SectionKey, list[Row]]:
        return {
            record.source[:2]: self._get_rows(record, self.read_rerun_failure(record.section))
            for record in self._read_records()
        }

    def _get_rows(self, record: SectionRecord, failure: RerunFailure | None) -> list[Row]:
        file_name = next((path.name for path in record.get_paths(self.folder).values()), "")
        cause = failure.cause if failure and failure.is_in_tables else None
        return section_rows(record.section, file_name, cause)

    def _has_files(self, record: SectionRecord) -> bool:
        return any(path.exists() for path in record.get_paths(self.folder).values())

    def _read_records(self) -> list[SectionRecord]:
        return [read_section_record(path) for path in sorted(self.hidden.glob("*.json"))]

    def _records_like(self, source: Source) -> list[SectionRecord]:
        """Those whose files may want the same names."""
        paths = self.hidden.glob(f"{glob.escape(source.stem)}.*.json")
        return [read_section_record(path) for path in paths]

    def _own_file(self, source: Source, ending: str) -> Path:
        return self.hidden / _format_file_name(source, ending)


def read_stored_section(directory: Path, source: Source) -> Section | None:
    """Return the section's record, if it has one. `directory` may be read-only."""
    path = directory / _HIDDEN / _format_file_name(source, ".json")
    return read_section_record(path).section if path.exists() else None


def _format_file_name(source: Source, ending: str) -> str:
    return f"{source.stem}.{source.id}{ending}"


def _inspect_image_files(path: Path) -> tuple[str, float]:
    """Return an image's fingerprint and modification time; "" if its files cannot be read."""
    try:
        files = files_of_image(path)
        return fingerprint(files), max(file.stat().st_mtime for file in files)
    except OSError, ValueError:  # An empty Zarr directory has no file.
        return "", 0
