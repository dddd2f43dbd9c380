"""Telling a table's rows of totals and statistics from its points."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from somapoint.annotations.table_rows import Table
from somapoint.errors import InputError

_STATISTICS: dict[str, list[Callable[..., np.ndarray | np.floating]]] = {
    **{label: [np.sum] for label in ("sum", "total")},
    **{label: [np.mean] for label in ("mean", "average")},
    "median": [np.median],
    "sd": [np.std, partial(np.std, ddof=1)],
    "min": [np.min],
    "max": [np.max],
}


def find_summary_lines(table: Table, lines: Sequence[int], label_column: int | None) -> set[int]:
    """Return the lines that have a statistic's name, and its value or none in place of x and y.

    A name alone does not decide, since a class or an animal may be called Max or SD. Raise
    InputError for a row that has one as its label, but is not evidently a summary or a point.
    """
    names = [_find_statistic_name(table.cells.rows[line]) for line in lines]
    # No statistic comes twice in succession, except a subtotal and the total.
    repeated = {name for name, following in pairwise(names) if name == following} - {"sum", "total"}
    candidates = {i: name for i, name in enumerate(names) if name and name not in repeated}
    if not candidates:
        return set()
    points_xy = np.array([[table.parse_number(line, axis) for axis in "xy"] for line in lines])
    is_point = np.ones(len(lines), bool)
    # The points between the last two blocks of summaries, for subtotals.
    group = slice(0, 0)
    for index, name in candidates.items():
        line, point_xy = lines[index], points_xy[index]
        if index and is_point[index - 1]:
            group = slice(int(np.flatnonzero(~is_point).max(initial=-1)) + 1, index)
        label = table.cells.get_cell(line, label_column) or table.cells.get_cell(line, 0)
        is_labelled = _find_statistic_name([label]) is not None
        samples = (points_xy[:index][is_point[:index]], points_xy[group])
        if np.isnan(point_xy).sum() >= (1 if is_labelled else 2) or any(
            _equals_statistic(point_xy, name, sample_xy)
            for sample_xy in samples
            if len(sample_xy) >= (1 if is_labelled else 2)
        ):
            is_point[index] = False
        elif is_labelled:
            raise InputError(
                table.path,
                f'line {line} is labelled "{label}", but its x and y are not that statistic of '
                "the rows above",
                "Delete the line if it is a summary, or change the label if it is a cell",
            )
    return {lines[index] for index in candidates if not is_point[index]}


def _find_statistic_name(cells: Sequence[str]) -> str | None:
    return next((name for cell in cells if (name := cell.lower().rstrip(":")) in _STATISTICS), None)


def _equals_statistic(point_xy: np.ndarray, name: str, sample_xy: np.ndarray) -> bool:
    """Whether `point_xy` is the statistic of `sample_xy`, perhaps rounded to whole numbers."""
    if name == "sd" and len(sample_xy) < 2:
        return False
    values = (statistic(sample_xy, axis=0) for statistic in _STATISTICS[name])
    return any(np.allclose(point_xy, value, rtol=1e-3, atol=0.5) for value in values)
