"""Scores against reference points."""

from dataclasses import dataclass

import numpy as np
import shapely

from somapoint.cells.table import Cells


@dataclass(frozen=True)
class Matches:
    """Counts that add up over images."""

    matched: int = 0
    found: int = 0
    true: int = 0

    def __add__(self, other: Matches) -> Matches:
        return Matches(
            self.matched + other.matched, self.found + other.found, self.true + other.true
        )

    @property
    def f1(self) -> float | None:
        """None when there was nothing to find and nothing was found."""
        return 2 * self.matched / (self.found + self.true) if self.found + self.true else None

    @property
    def relative_count_error(self) -> float | None:
        return abs(self.found - self.true) / self.true if self.true else None


def holds_one_point(cells: Cells, points_xy: np.ndarray) -> np.ndarray:
    """Which detections are true: they hold exactly one point, and no other has claimed it."""
    return point_of_each(cells, points_xy) >= 0


def point_of_each(cells: Cells, points_xy: np.ndarray) -> np.ndarray:
    """The index of each true detection's point, and -1 for the others."""
    cell, point = shapely.STRtree(shapely.points(points_xy)).query(cells.polygons, "intersects")
    alone = np.bincount(cell, minlength=len(cells))[cell] == 1
    cell, point = cell[alone], point[alone]
    by_confidence = np.argsort(-cells.confidence[cell], kind="stable")
    _, first = np.unique(point[by_confidence], return_index=True)
    points = np.full(len(cells), -1)
    points[cell[by_confidence][first]] = point[by_confidence][first]
    return points


def match_points(cells: Cells, points_xy: np.ndarray) -> Matches:
    return Matches(int(holds_one_point(cells, points_xy).sum()), len(cells), len(points_xy))
