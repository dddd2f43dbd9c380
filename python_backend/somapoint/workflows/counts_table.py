"""A results directory's counts.csv, which is derived from the sections' records."""

import csv
import hashlib
import io
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from somapoint.cells.counts_file import (
    SECTION_COLUMNS,
    SECTION_LAYOUTS,
    Row,
    find_layout,
    has_columns,
    with_rows_replaced,
)
from somapoint.cells.spreadsheet import ENCODING, table_bytes
from somapoint.digests import hash_file
from somapoint.files import draft_in, replace_file, sync_file, write_whole
from somapoint.ownership import is_replaceable, replace_output, select_output_stem, store_checksum
from somapoint.progress import Progress
from somapoint.workflows.formats import FORMATS

#: A section's image name and image path.
SectionKey = tuple[str, str]
_OWNER = "counts"


class CountsTable:
    """The caller must hold the directory's lock for every method."""

    def __init__(
        self,
        directory: Path,
        state_path: Path,
        read_all_rows: Callable[[], Mapping[SectionKey, Sequence[Row]]],
        progress: Progress,
    ) -> None:
        """
        Args:
            state_path: Holds the SHA-256 of the table that agrees with the records. Only that
                table is updated row by row; any other is rebuilt, which reads every record.
            read_all_rows: Returns the rows of every stored record.
        """
        self._directory, self._state_path = directory, state_path
        self._read_all_rows, self._progress = read_all_rows, progress
        self._path: Path | None = None
        self._locked_stems: list[str] = []
        #: Whether updates wait for `flush`, because another program has the table open.
        self._is_deferred = False

    def select_path(self) -> Path:
        """Return counts.csv, or the first numbered name that is replaceable."""
        if self._path is None or not (
            self._is_deferred or is_replaceable(self._path, self._matches_records, owner=_OWNER)
        ):
            stem = select_output_stem(
                self._directory,
                "counts",
                [".csv"],
                self._progress,
                reserved_stems=self._locked_stems,
                recognizer=self._matches_records,
                owner=_OWNER,
            )
            self._path = self._directory / f"{stem}.csv"
        return self._path

    def is_current(self) -> bool:
        """Return whether the table agrees with the records."""
        return self._matches_state(self.select_path())

    @contextmanager
    def stage_rows(self, stale_keys: Collection[SectionKey], rows: Sequence[Row]) -> Iterator[None]:
        """Replace the rows of `stale_keys` with `rows` once the block has stored their record.

        The new table is on the disk before the block runs, so a full disk changes nothing.
        """
        if self._is_deferred:
            self._state_path.unlink(missing_ok=True)
            yield
            return
        with self._stage_table(stale_keys, rows) as (draft_path, path):
            yield
            try:
                replace_file(draft_path, path)
            except PermissionError as error:
                self._is_deferred = True
                self._progress.note(
                    f"{path} cannot be replaced ({error.strerror}). If it is open in Excel, "
                    "close it. It is rebuilt when the run ends."
                )

    def flush(self) -> None:
        """Rebuild a table whose updates were deferred, under a numbered name if it is locked."""
        if not self._is_deferred:
            return
        self._is_deferred = False
        with self._stage_table((), ()) as (draft_path, locked_path), suppress(PermissionError):
            replace_file(draft_path, locked_path)
            return
        self._locked_stems.append(locked_path.stem)
        self._path = None
        with self._stage_table((), ()) as (draft_path, path):
            replace_output(draft_path, path)
        self._progress.note(
            f"{locked_path} is still locked, so it is out of date. The counts are in {path.name}."
        )

    @contextmanager
    def _stage_table(
        self, stale_keys: Collection[SectionKey], rows: Sequence[Row]
    ) -> Iterator[tuple[Path, Path]]:
        """Yield the new table's draft and the path that it may replace."""
        path = self.select_path()
        if self._matches_state(path):
            content = with_rows_replaced(path, stale_keys, rows)
        else:
            sections = self._read_all_rows().items()
            kept_rows = [row for key, own in sections if key not in stale_keys for row in own]
            content = table_bytes(SECTION_COLUMNS, [*kept_rows, *rows])
        with draft_in(self._directory) as draft_path:
            draft_path.write_bytes(content)
            sync_file(draft_path)
            checksum = hashlib.sha256(content).hexdigest()
            store_checksum(path, checksum, owner=_OWNER)
            write_whole(self._state_path, checksum.encode())
            yield draft_path, path

    def _matches_state(self, path: Path) -> bool:
        if not (has_columns(path, SECTION_COLUMNS) and self._state_path.exists()):
            return False
        return self._state_path.read_bytes() == hash_file(path).encode()

    def _matches_records(self, path: Path) -> bool:
        """Recognise a table without a checksum, as release 0.1.0 wrote it, by its rows."""
        if (columns := find_layout(path, SECTION_LAYOUTS)) is None:
            return False
        expected_rows = [row for rows in self._read_all_rows().values() for row in rows]
        try:
            return _normalise_rows(path.read_bytes()) == _normalise_rows(
                table_bytes(columns, expected_rows)
            )
        except UnicodeDecodeError, csv.Error:
            return False


def _normalise_rows(content: bytes) -> list[list[str]]:
    """Return the sorted rows without the detections file's suffix, which follows the last run."""
    rows = list(csv.reader(io.StringIO(content.decode(ENCODING), newline="")))
    index = SECTION_COLUMNS.index("detections_file")
    for row in rows:
        if len(row) > index:
            for output_format in FORMATS.values():
                row[index] = row[index].removesuffix(output_format.ending)
    return sorted(rows)
