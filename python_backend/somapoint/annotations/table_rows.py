"""The coordinate columns and the numbers of a table of points."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

from somapoint.annotations.clicked_image import MICRONS, PIXELS
from somapoint.annotations.delimited import (
    DELIMITERS,
    DelimitedTable,
    find_column,
    make_ambiguity_error,
    normalize_title,
    parse_rows,
    parse_table,
    read_lines,
    split_line,
)
from somapoint.errors import InputError

_AXIS_TITLE = re.compile(
    r"(?P<synonym>centroid)? *(?P<axis>[xy]) *[(\[]?"
    r"(?:(?P<pixels>px|pixels?)|(?P<microns>[µμu]m|microns?)|(?P<other>[nmc]m))?[)\]]?"
)
_NUMBER = r"[+-]?[\d.,]*\d[\d.,eE+-]*"
_NUMBER_REMEDY = "Save the numbers with a decimal point and no thousands separator"
_COLUMN_REMEDY = "Give it a header row with the columns x and y, in full-resolution pixels"


@dataclass(frozen=True)
class Table:
    """A column is given by its title and then its synonyms. The coordinates' are "x" and "y"."""

    cells: DelimitedTable
    #: Of the coordinates, if the header says.
    unit: str | None
    #: The indices of the columns that have been looked up.
    columns: dict[tuple[str, ...], int | None] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        return self.cells.path

    def find_column(self, *titles: str) -> int | None:
        if titles not in self.columns:
            self.columns[titles] = find_column(self.path, self.cells.titles, *titles)
        return self.columns[titles]

    def text(self, line: int, *titles: str) -> str:
        return self.cells.get_cell(line, self.find_column(*titles))

    def parse_number(self, line: int, *titles: str, default: str = "") -> float:
        """Return NaN for a cell that is not a number."""
        text = self.text(line, *titles) or default
        try:
            return float(text if self.cells.delimiter == "," else text.replace(",", "."))
        except ValueError:
            return math.nan

    def number(self, line: int, *titles: str, default: str = "") -> float:
        value = self.parse_number(line, *titles, default=default)
        if not abs(value) < 2**31:
            raise InputError(
                self.path,
                f'line {line} has "{self.text(line, *titles)}" where a coordinate belongs',
                "Write a plain number such as 1234.5, or delete the line",
            )
        return value


def read_table(path: Path) -> Table:
    lines = read_lines(path)
    cells = parse_table(path, lines, _has_axis_titles) or _parse_headerless_table(path, lines)
    for line in cells.rows:
        cells.check_row_length(line)
    x_column, y_column, unit = _find_axis_columns(cells)
    _refuse_points_above_header(cells, x_column, y_column)
    table = Table(cells, unit, {("x",): x_column, ("y",): y_column})
    _refuse_ambiguous_commas(path, [table.text(line, axis) for line in cells.rows for axis in "xy"])
    return table


def _has_axis_titles(titles: list[str]) -> bool:
    return {match["axis"] for match in map(_AXIS_TITLE.fullmatch, titles) if match} == {"x", "y"}


def _parse_headerless_table(path: Path, lines: list[str]) -> DelimitedTable:
    first = next((line for line in lines if line.strip()), "")
    for delimiter in DELIMITERS:
        if re.fullmatch(rf"\s*[\d.,eE+-]+ *{delimiter} *[\d.,eE+-]+\s*", first[:100]):
            rows = dict(parse_rows(path, lines, delimiter))
            return DelimitedTable(path, delimiter, ["x", "y"], "", [], rows)
    raise InputError(path, "has no x and y columns", _COLUMN_REMEDY)


def _find_axis_columns(cells: DelimitedTable) -> tuple[int, int, str | None]:
    """Return the columns x and y, and their unit.

    Beside coordinates in µm, those without a unit are pixels, and are the ones taken.
    """
    matches = (_AXIS_TITLE.fullmatch(normalize_title(title)) for title in cells.titles)
    axes = {index: match for index, match in enumerate(matches) if match}
    in_pixels = {i: match for i, match in axes.items() if not (match["microns"] or match["other"])}
    candidates = in_pixels or {i: match for i, match in axes.items() if match["microns"]}
    columns = []
    for axis in "xy":
        indices = [i for i, match in candidates.items() if match["axis"] == axis]
        indices = [i for i in indices if not axes[i]["synonym"]] or indices
        if len(indices) > 1:
            raise make_ambiguity_error(cells.path, [cells.titles[i] for i in indices], axis)
        if not indices:
            raise InputError(
                cells.path, "its x and y are not both in pixels or both in µm", _COLUMN_REMEDY
            )
        columns += indices
    is_stated = len(candidates) < len(axes) or all(axes[i]["pixels"] for i in columns)
    return columns[0], columns[1], (PIXELS if is_stated else None) if in_pixels else MICRONS


def _refuse_points_above_header(cells: DelimitedTable, x_column: int, y_column: int) -> None:
    """Sorting a spreadsheet with its header puts the numbers first."""
    for line, text in enumerate(cells.preamble, 1):
        row = dict(enumerate(split_line(text, cells.delimiter)))
        if all(re.fullmatch(_NUMBER, row.get(column, "")[:100]) for column in (x_column, y_column)):
            raise InputError(
                cells.path,
                f"line {line} has coordinates, but is above the header",
                "Move the header above it, or delete the line",
            )


def _refuse_ambiguous_commas(path: Path, coordinates: list[str]) -> None:
    """1,234 may be a decimal or a thousand, unless another cell settles it."""
    with_comma = [text for text in coordinates if "," in text]
    with_point = [text for text in coordinates if "." in text]
    if with_comma and with_point:
        raise InputError(
            path,
            f'has both "{with_comma[0]}" and "{with_point[0]}", so one may mark thousands',
            _NUMBER_REMEDY,
        )
    if with_comma and all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) for text in with_comma):
        raise InputError(
            path,
            f'the comma in "{with_comma[0]}" may mark decimals or thousands',
            _NUMBER_REMEDY,
        )
