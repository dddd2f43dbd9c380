"""The area that a section's counts refer to: what was searched, less the artefacts."""

import base64
import math
from collections.abc import Sequence
from typing import NamedTuple

import imagecodecs
import numpy as np
import shapely

from somapoint.cells.artefacts import Artefact, unite_artefacts
from somapoint.cells.regions import RegionAreas, RegionTree, polygons_of
from somapoint.cells.table import points_inside
from somapoint.cells.tissue_map import TissueMap

#: The values of the column `area_basis`.
TISSUE_BASIS, REGIONS_BASIS = "tissue", "regions"
#: The remaining tissue no longer represents a section that loses this fraction of it.
_WARNING_FRACTION = 0.25
_MAX_PREVIEW_PX = 256
#: RGB for what was not searched, glass and tissue. The report's legend repeats them.
_PREVIEW_COLOURS = np.array([(213, 217, 222), (255, 255, 255), (141, 176, 217)], np.uint8)


class TissuePreview(NamedTuple):
    """A small picture of the tissue mask, and the extent that it covers from the image's origin."""

    png_base64: str
    width_px: float
    height_px: float


class CountedArea:
    def __init__(
        self,
        searched: shapely.Geometry,
        tissue_maps: Sequence[tuple[shapely.Geometry, TissueMap]],
        artefacts: Sequence[Artefact],
        has_regions: bool,
    ) -> None:
        """
        Args:
            tissue_maps: Disjoint areas that cover `searched`, each with its map. Empty if the
                tissue is unknown, as in results of release 0.1.0.
            artefacts: Those that are left out. They are disjoint and lie in `searched`.
            has_regions: Whether areas are those of drawn regions, as opposed to the tissue's.
        """
        self.searched, self.artefacts, self._tissue_maps = searched, list(artefacts), tissue_maps
        self.basis = (REGIONS_BASIS if has_regions else TISSUE_BASIS) if tissue_maps else None
        self._left_out = unite_artefacts(artefacts)
        shapely.prepare([searched, self._left_out, *(area for area, _ in tissue_maps)])

    def contains(self, centroids_xy: np.ndarray) -> np.ndarray:
        """Return which cells count. One on glass does, and `mark_cells` makes its patch tissue."""
        return points_inside(centroids_xy, self.searched) & ~self.is_left_out(centroids_xy)

    def is_left_out(self, centroids_xy: np.ndarray) -> np.ndarray:
        return points_inside(centroids_xy, self._left_out)

    def mark_cells(self, centroids_xy: np.ndarray, areas_px2: np.ndarray) -> None:
        for _, tissue_map in self._tissue_maps:
            tissue_map.mark_cells(centroids_xy, areas_px2)

    def compute_polygons(self) -> shapely.Geometry:
        """Return the geometry whose area the tables give."""
        area = self.searched
        if self.basis == TISSUE_BASIS:
            parts = [own & tissue_map.compute_polygons() for own, tissue_map in self._tissue_maps]
            area = polygons_of(area & shapely.union_all(list(map(polygons_of, parts))))
        return area - self._left_out if self.artefacts else area

    def measure_regions(self, tree: RegionTree) -> list[RegionAreas]:
        """Return the areas that each region has outside its children."""
        outlines = tree.counted_geometries
        left_out = self._intersect_artefacts(outlines)
        artefact_px2 = shapely.area(left_out)
        if self.basis is None:
            areas_px2 = tree.subtract_children(shapely.area(outlines) - artefact_px2)
            return list(map(RegionAreas, areas_px2.tolist()))
        left_out_tissue_px2 = self._measure_tissue_px2(left_out)
        tissue_px2 = self._measure_tissue_px2(outlines) - left_out_tissue_px2
        totals_px2 = (
            (tissue_px2, tissue_px2, left_out_tissue_px2)
            if self.basis == TISSUE_BASIS
            else (shapely.area(outlines) - artefact_px2, tissue_px2, artefact_px2)
        )
        return list(map(RegionAreas, *(tree.subtract_children(t).tolist() for t in totals_px2)))

    def get_warning(self, min_fraction: float = _WARNING_FRACTION) -> str | None:
        """Return why the density is missing or describes only part of the tissue."""
        if self.basis is None or self.searched.is_empty:
            return None
        geometries = [self.searched, *(artefact.geometry for artefact in self.artefacts)]
        tissue_px2, *left_out_px2 = self._measure_tissue_px2(np.array(geometries, object))
        if tissue_px2 < 1:
            return "no tissue was found"
        fraction = sum(left_out_px2) / tissue_px2
        if not self.artefacts or fraction < min_fraction:
            return None
        largest_first = np.argsort(left_out_px2)[::-1]
        causes = ", ".join(self.artefacts[index].cause.lower() for index in largest_first)
        if fraction > 1 - 1e-6:
            return f"all of its tissue is left out ({causes}), so its count is not a true zero"
        percent = min(max(round(100 * fraction, 1), 0.1), 99.9)
        return f"{percent:g}% of its tissue is left out of both count and area ({causes})"

    def render_preview(self, width_px: int, height_px: int) -> TissuePreview | None:
        if not self._tissue_maps:
            return None
        patch_px = min(tissue_map.patch_px for _, tissue_map in self._tissue_maps)
        step_px = patch_px * math.ceil(max(width_px, height_px) / patch_px / _MAX_PREVIEW_PX)
        xs, ys = (
            np.minimum(np.arange(0, side_px, step_px) + step_px / 2, side_px - 0.5)
            for side_px in (width_px, height_px)
        )
        points_xy = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
        is_tissue = np.zeros(len(points_xy), bool)
        for area, tissue_map in self._tissue_maps:
            is_marked = tissue_map.contains(points_xy)
            is_tissue[is_marked] |= points_inside(points_xy[is_marked], area)
        colours = _PREVIEW_COLOURS[points_inside(points_xy, self.searched) * (1 + is_tissue)]
        png = imagecodecs.png_encode(colours.reshape(len(ys), len(xs), 3))
        return TissuePreview(base64.b64encode(png).decode(), len(xs) * step_px, len(ys) * step_px)

    def _measure_tissue_px2(self, geometries: np.ndarray) -> np.ndarray:
        """`geometries` must lie in the searched area."""
        if len(self._tissue_maps) == 1:
            return self._tissue_maps[0][1].compute_areas_px2(geometries)
        areas_px2 = np.zeros(len(geometries))
        for area, tissue_map in self._tissue_maps:
            is_touched = shapely.intersects(area, geometries)
            clipped = shapely.intersection(geometries[is_touched], area)
            areas_px2[is_touched] += tissue_map.compute_areas_px2(clipped)
        return areas_px2

    def _intersect_artefacts(self, geometries: np.ndarray) -> np.ndarray:
        """Overlay each geometry only with the parts of the artefacts that cross its outline."""
        parts = shapely.get_parts(self._left_out)
        lookup, intersections = shapely.STRtree(parts), np.empty(len(geometries), object)
        for index, geometry in enumerate(geometries):
            near = parts[lookup.query(geometry, "intersects")]
            is_inside = shapely.covers(geometry, near)
            crossing = shapely.multipolygons(near[~is_inside])
            clipped = [] if is_inside.all() else polygons_of(crossing & geometry).geoms
            intersections[index] = shapely.MultiPolygon([*near[is_inside], *clipped])
        return intersections
