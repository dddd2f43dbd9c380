"""Splitting and merging outlines."""

from collections.abc import Sequence

import numpy as np
import shapely

from somapoint.cells.table import Cells
from somapoint.errors import InputError


def split_cell(outline: shapely.Geometry, clicks_xy: np.ndarray) -> Cells:
    """One part per click: each takes what is nearest to it."""
    clicks = shapely.points(np.unique(clicks_xy.reshape(-1, 2), axis=0))
    if len(clicks) < 2 or not shapely.intersects(outline, clicks).all():
        raise InputError(
            "Split", "needs two or more clicks inside the cell", "Click once in each part"
        )
    shares = shapely.voronoi_polygons(shapely.multipoints(clicks), extend_to=outline.buffer(1))
    return cells_of(shapely.intersection(outline, shapely.get_parts(shares)))


def merge_cells(outlines: Sequence[shapely.Geometry]) -> Cells:
    """One outline round them all, bridging the narrow gaps between them."""
    if len(outlines) < 2:
        raise InputError("Merge", "needs two or more cells", "Select all the parts first")
    union = shapely.union_all(outlines)
    gap_px = np.sqrt(union.area / np.pi) / 2
    closed = union.buffer(gap_px, quad_segs=3).buffer(-gap_px, quad_segs=3).union(union)
    if closed.geom_type == "Polygon":
        return cells_of([closed])
    if union.convex_hull.area > 3 * union.area:
        raise InputError("Merge", "these cells are too far apart", "Select the parts of one cell")
    return cells_of([union.convex_hull])


def cells_of(shapes: Sequence[shapely.Geometry] | np.ndarray) -> Cells:
    """The largest piece of each shape, without holes and valid on QuPath's 0.01 px grid."""
    rings = []
    for shape in shapes:
        pieces = shapely.get_parts(shapely.set_precision(shape, 0.01))
        if not shapely.area(pieces).any():
            raise InputError("The outline", "has no area", "Draw it again")
        rings.append(pieces[np.argmax(shapely.area(pieces))].exterior)
    counts = shapely.get_num_coordinates(rings)
    return Cells.from_counts(shapely.get_coordinates(rings), counts, np.ones(len(rings)))
