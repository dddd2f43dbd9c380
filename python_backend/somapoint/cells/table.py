"""Cells as columns."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import shapely

CONFIDENCE, CLASS_PROBABILITY = "Confidence", "Class probability"
#: Added to a point before it is located, so that it lies on no border.
BORDER_OFFSET_XY = (1e-6, 1.7e-6)


@dataclass(frozen=True, eq=False)
class Cells:
    """Outlines and confidences of any number of cells.

    Cell `i` has the vertices `vertices_xy[offsets[i]:offsets[i + 1]]`, the last repeating the
    first. The origin is the top-left corner of the top-left pixel, as in QuPath.
    """

    vertices_xy: np.ndarray
    offsets: np.ndarray
    confidence: np.ndarray
    #: Further columns, by the names that QuPath shows.
    measurements: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: Each cell's class name, if a model of several classes found them; otherwise empty.
    classes: np.ndarray = field(default_factory=lambda: np.empty(0, str))

    def __len__(self) -> int:
        return len(self.confidence)

    @property
    def is_classified(self) -> bool:
        return len(self.classes) > 0

    def class_indices(self, names: Sequence[str | None]) -> np.ndarray:
        """Each cell's place among its model's classes."""
        indices = np.zeros(len(self), int)
        for index, name in enumerate(names if self.is_classified else ()):
            indices[self.classes == name] = index
        return indices

    @classmethod
    def from_counts(
        cls,
        vertices_xy: np.ndarray,
        vertex_counts: np.ndarray,
        confidence: np.ndarray,
        classes: np.ndarray | Sequence[str] = (),
    ) -> Cells:
        offsets = np.concatenate([[0], np.cumsum(vertex_counts)]).astype(np.int64)
        return cls(vertices_xy, offsets, confidence, classes=np.asarray(classes, str))

    @classmethod
    def concatenate(cls, parts: Sequence[Cells]) -> Cells:
        """All the parts must have the same measurements."""
        names = parts[0].measurements if parts else ()
        columns = {name: np.concatenate([p.measurements[name] for p in parts]) for name in names}
        return cls.from_counts(
            np.concatenate([np.empty((0, 2)), *(part.vertices_xy for part in parts)]),
            np.concatenate([np.empty(0), *(np.diff(part.offsets) for part in parts)]),
            np.concatenate([np.empty(0), *(part.confidence for part in parts)]),
            np.concatenate([np.empty(0, str), *(part.classes for part in parts)]),
        ).with_measurements(columns)

    def select(self, keep: np.ndarray) -> Cells:
        """The cells where the boolean array `keep` is true."""
        counts = np.diff(self.offsets)
        return Cells.from_counts(
            self.vertices_xy[np.repeat(keep, counts)],
            counts[keep],
            self.confidence[keep],
            self.classes[keep] if self.is_classified else (),
        ).with_measurements({name: values[keep] for name, values in self.measurements.items()})

    def with_measurements(self, columns: Mapping[str, np.ndarray]) -> Cells:
        other = copy.copy(self)  # It keeps the centroids, if they have been worked out.
        vars(other)["measurements"] = {**self.measurements, **columns}
        return other

    def shifted(self, by_xy: tuple[int, ...]) -> Cells:
        return replace(self, vertices_xy=self.vertices_xy + by_xy)

    def scaled(self, factor: float) -> Cells:
        """Scaled about the origin, then rounded to the 0.01 px that QuPath keeps."""
        return replace(self, vertices_xy=np.round(self.vertices_xy * factor, 2))

    @cached_property
    def polygons(self) -> np.ndarray:
        """One shapely polygon per cell."""
        if not len(self):
            return np.empty(0, object)
        return shapely.from_ragged_array(
            shapely.GeometryType.POLYGON, self.vertices_xy, (self.offsets, np.arange(len(self) + 1))
        )

    @cached_property
    def centroids_xy(self) -> np.ndarray:
        return self._areas_and_centroids[:, 1:]

    @cached_property
    def areas_px2(self) -> np.ndarray:
        return self._areas_and_centroids[:, 0]

    @cached_property
    def _areas_and_centroids(self) -> np.ndarray:
        """By the shoelace formula, from each cell's first vertex so that no digits are lost."""
        starts = self.offsets[:-1]
        if not len(self):
            return np.empty((0, 3))
        x, y = (self.vertices_xy - np.repeat(self.vertices_xy[starts], np.diff(self.offsets), 0)).T
        next_x, next_y = np.roll(x, -1), np.roll(y, -1)
        cross = x * next_y - next_x * y
        doubled, *moments = (
            np.add.reduceat(cross * t, starts) for t in (1, x + next_x, y + next_y)
        )
        shifts_xy = np.transpose(moments) / (3 * np.where(doubled, doubled, np.inf))[:, None]
        return np.column_stack([np.abs(doubled) / 2, self.vertices_xy[starts] + shifts_xy])

    def inside(self, area: shapely.Geometry) -> np.ndarray:
        """Which cells belong to `area`, by centroid."""
        return points_inside(self.centroids_xy, area)


def points_inside(points_xy: np.ndarray, area: shapely.Geometry) -> np.ndarray:
    """Which points lie in `area`. One on a shared border goes to the right or lower side only."""
    return shapely.contains_xy(area, *(points_xy + BORDER_OFFSET_XY).T)
