"""A section's regions as a tree, in which each place belongs to exactly one."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely

from somapoint.cells.table import points_inside

BOTH = "both"
NOWHERE = -1
_THREADS = 4
#: An area below this, or below this fraction of its region, is rounding error.
_MIN_AREA_PX2, _MIN_AREA_FRACTION = 1e-3, 1e-9


@dataclass(frozen=True)
class Region:
    #: The same in every section and on both sides: an atlas's id, or else a path of names.
    id: str
    name: str
    side: str
    geometry: shapely.Geometry
    #: Its parent's place in the tree, which is after its own.
    parent: int | None = None


class RegionAreas(NamedTuple):
    #: The denominator of the density.
    counted_px2: float
    #: Less the artefacts. Both are None if the tissue is unknown.
    tissue_px2: float | None = None
    artefact_px2: float | None = None


class RegionTree:
    """Where regions overlap, the earlier one has the place. Children come before their parents."""

    def __init__(self, regions: Sequence[Region], counted: shapely.Geometry) -> None:
        """Only what lies in `counted` has an area. The caller leaves out the cells beyond it."""
        self.regions, self._counted = list(regions), counted
        self._geometries = np.array([region.geometry for region in regions], object)
        self._parents = np.array([NOWHERE if r.parent is None else r.parent for r in regions])
        shapely.prepare([counted, *self._geometries])

    def assign(self, points_xy: np.ndarray) -> np.ndarray:
        """The place in the tree of each point's region, or NOWHERE."""
        owners = np.full(len(points_xy), NOWHERE)
        order = np.argsort(points_xy[:, 0])
        xs, ys = points_xy[order].T.copy()
        for index, (left, top, right, bottom) in enumerate(shapely.bounds(self._geometries)):
            start, stop = np.searchsorted(xs, (left - 1, right + 1))
            near = order[start:stop][(ys[start:stop] >= top - 1) & (ys[start:stop] <= bottom + 1)]
            near = near[owners[near] == NOWHERE]
            owners[near[points_inside(points_xy[near], self._geometries[index])]] = index
        return owners

    @property
    def counted_geometries(self) -> np.ndarray:
        """What `assign` gives to each region and to all those under it."""
        return self._overlay[0]

    def subtract_children(self, totals_px2: np.ndarray) -> np.ndarray:
        """Convert an area within each of `counted_geometries` to that outside its children."""
        is_child = self._parents != NOWHERE
        of_children = np.bincount(self._parents[is_child], totals_px2[is_child], len(totals_px2))
        own_px2 = totals_px2 - of_children
        tolerances_px2 = _MIN_AREA_PX2 + _MIN_AREA_FRACTION * shapely.area(self.counted_geometries)
        return np.where(own_px2 > tolerances_px2, own_px2, 0)

    def overlapped(self, share: float) -> list[str]:
        """The regions that lose more than this share of their area to one that is not in them."""
        lost = self._overlay[1] > share
        return [region.name for region, is_lost in zip(self.regions, lost, strict=True) if is_lost]

    @cached_property
    def _overlay(self) -> tuple[np.ndarray, np.ndarray]:
        """`counted_geometries`, and the fraction of its area that each region loses to others."""
        covered, firsts = self._geometries.copy(), np.arange(len(self.regions))
        for place in np.unique(self._parents[self._parents != NOWHERE]):
            children = np.flatnonzero(self._parents == place)
            covered[place] = shapely.union_all([covered[place], *covered[children]])
            firsts[place] = firsts[children[0]]
        touching = shapely.STRtree(covered).query(covered, "intersects")
        is_inside = shapely.covers(self._counted, covered)

        def clip_region(place: int) -> tuple[shapely.Geometry, float]:
            kept, others = covered[place], touching[1, touching[0] == place]
            # Of the earlier regions, the outermost stand in for those that lie in them.
            is_rival = (others < firsts[place]) & (self._parents[others] >= firsts[place])
            for rival in covered[others[is_rival]]:
                kept = kept.difference(rival)
            inside = kept if is_inside[place] else polygons_of(kept & self._counted)
            return inside, 1 - kept.area / covered[place].area

        with ThreadPoolExecutor(_THREADS) as threads:
            geometries, lost = zip(*threads.map(clip_region, range(len(covered))), strict=True)
        return np.array(geometries, object), np.array(lost)


def polygons_of(geometry: shapely.Geometry) -> shapely.Geometry:
    parts = shapely.get_parts(geometry)
    return shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))
