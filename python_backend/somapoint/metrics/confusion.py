"""Which class each clicked cell was given."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from somapoint.cells.table import Cells
from somapoint.metrics.detection import point_of_each

NOT_CLICKED, MISSED, NO_CLASS = "(not clicked)", "(missed)", "(no class)"
#: Cells by their click's class and their detection's.
Pairs = Counter[tuple[str, str]]
Confusion = dict[str, dict[str, int]]


def class_pairs(cells: Cells, points_xy: np.ndarray, point_classes: np.ndarray) -> Pairs:
    points = point_of_each(cells, points_xy)
    clicked = np.array([*(name or NO_CLASS for name in point_classes), NOT_CLICKED])
    pairs = Counter(zip(clicked[points].tolist(), cells.classes.tolist(), strict=True))
    pairs.update((name, MISSED) for name in np.delete(clicked[:-1], points[points >= 0]).tolist())
    return pairs


def confusion_of(images: Iterable[Pairs]) -> Confusion | None:
    """A row for each clicked class and a column for each found one. None without any cell."""
    pairs = sum(images, Pairs())
    rows, columns = (
        [*sorted({pair[side] for pair in pairs} - {last}), last]
        for side, last in enumerate((NOT_CLICKED, MISSED))
    )
    return {row: {c: pairs[row, c] for c in columns} for row in rows} if pairs else None


def confusion_text(confusion: Confusion) -> str:
    table = [["clicked \\ found", *confusion[NOT_CLICKED]]]
    table += [[name, *(f"{count:,}" for count in row.values())] for name, row in confusion.items()]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table
    )
