"""Delimited text as people save it: finding the header, the rows, and a column by its title."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from somapoint.errors import InputError
from somapoint.files import read_within_limit

DELIMITERS = "\t;,"
_MAX_HEADER_LINE = 100


@dataclass(frozen=True)
class DelimitedTable:
    path: Path
    delimiter: str
    #: As they were written, but for surrounding spaces.
    titles: list[str]
    #: The header's line, as it was written. Empty if there is none.
    header: str
    #: The lines above the header.
    preamble: list[str]
    #: By the number of their first line, without the blank ones. Their lengths may differ.
    rows: dict[int, list[str]]

    def get_cell(self, line: int, column: int | None) -> str:
        """Return an empty string for a column that the table or the row lacks."""
        row = self.rows[line]
        return row[column] if column is not None and column < len(row) else ""

    def check_row_length(self, line: int, min_cell_count: int = 0) -> None:
        row = self.rows[line]
        if any(row[len(self.titles) :]):
            raise InputError(
                self.path,
                f"line {line} has more cells than the header",
                f"Put quotes round a cell that contains {self.delimiter!r}. "
                "With decimal commas, separate the columns with semicolons",
            )
        if len(row) < min_cell_count:
            raise InputError(
                self.path,
                f'line {line} ends before the column "{self.titles[min_cell_count - 1]}"',
                "Give it a cell in each column, even if that cell is blank",
            )


def read_lines(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            return io.StringIO(read_within_limit(file, path).decode("utf-8-sig"), None).readlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(
            path, f"cannot be read as a table ({error})", "Save it as CSV UTF-8"
        ) from error


def parse_table(
    path: Path, lines: Sequence[str], is_header: Callable[[list[str]], bool]
) -> DelimitedTable | None:
    """Return the table under the first line whose normalised titles satisfy `is_header`."""
    for number, line in enumerate(lines[:_MAX_HEADER_LINE], 1):
        for delimiter in DELIMITERS:
            titles = split_line(line, delimiter)
            if is_header(list(map(normalize_title, titles))):
                rows = dict(parse_rows(path, lines[number - 1 :], delimiter, number))
                titles = rows.pop(number)
                return DelimitedTable(path, delimiter, titles, line, [*lines[: number - 1]], rows)
    return None


def split_line(line: str, delimiter: str) -> list[str]:
    reader = csv.reader(
        [line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True
    )
    return [cell.strip() for cell in next(reader, [])]


def parse_rows(
    path: Path, lines: Sequence[str], delimiter: str, first_line: int = 1
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with its line number. Refuse a quote that hides rows.

    The `strict` dialect would also refuse harmless text after a closing quote.
    """
    # Only an open quote takes the appended blank line into a row.
    reader = csv.reader([*lines, "\n"], delimiter=delimiter, skipinitialspace=True)
    line = first_line
    try:
        for row in reader:
            next_line = first_line + reader.line_num
            if row and reader.line_num > len(lines):
                raise _make_quote_error(path, line)
            # A second stray quote closes the first. Their cell then holds a row's delimiters.
            if next_line > line + 1 and any(
                "\n" in cell and cell.count(delimiter) >= len(row) - 1 for cell in row
            ):
                raise _make_quote_error(path, line)
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = next_line
    except csv.Error as error:
        if first_line + reader.line_num > line + 1:
            raise _make_quote_error(path, line) from error
        raise InputError(
            path, f"cannot be read as a table (line {line}: {error})", "Save it as CSV UTF-8"
        ) from error


def normalize_title(title: str) -> str:
    return " ".join(title.replace("_", " ").lower().split())


def find_column(source: object, titles: Sequence[str], name: str, *synonyms: str) -> int | None:
    """Return the index of the title `name`, or else of a synonym. Refuse two equal candidates."""
    for accepted in ((name,), synonyms):
        indices = [i for i, title in enumerate(titles) if normalize_title(title) in accepted]
        if len(indices) > 1:
            raise make_ambiguity_error(source, [titles[index] for index in indices], name)
        if indices:
            return indices[0]
    return None


def make_ambiguity_error(source: object, titles: Sequence[str], name: str) -> InputError:
    listed = " and ".join(f'"{title}"' for title in titles)
    return InputError(
        source,
        f"{listed} could each be the column {name}",
        f'Name one of them "{name}", and rename or delete the others',
    )


def _make_quote_error(path: Path, line: int) -> InputError:
    return InputError(
        path,
        f'line {line} opens a quote (") that is not closed in its row',
        "Close the quote, or delete it",
    )
