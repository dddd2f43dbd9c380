import numpy as np
import pytest
import shapely
import shapely.affinity

import toys
from somapoint.cells.editing import cells_of
from somapoint.cells.outlines import trace_outlines
from somapoint.cells.shape import shapes_of


def test_shapes_agree_with_geos_on_ragged_outlines():
    noise = np.random.default_rng(0).random((200, 200))
    labels = toys.true_labels(200, np.argwhere(noise > 0.99), 3).astype(np.int32)
    cells = trace_outlines(labels, np.ones(labels.max()))[0].shifted((200_000, 90_000))
    shapes, polygons = shapes_of(cells), cells.polygons
    assert len(cells) > 100
    assert shapes.area_px2 == pytest.approx(shapely.area(polygons))
    assert shapes.perimeter_px == pytest.approx(shapely.length(polygons))
    assert shapes.max_diameter_px == pytest.approx(2 * shapely.minimum_bounding_radius(polygons))
    assert shapes.solidity == pytest.approx(
        shapes.area_px2 / shapely.area(shapely.convex_hull(polygons))
    )


def test_a_tilted_ellipse_has_its_known_shape():
    circle = shapely.Point(500, 500).buffer(100, quad_segs=64)
    shapes = shapes_of(
        cells_of([shapely.affinity.rotate(shapely.affinity.scale(circle, 1, 0.6), 33), circle])
    )
    assert shapes.eccentricity == pytest.approx([0.8, 0], abs=0.01)
    assert shapes.min_diameter_px == pytest.approx([120, 200], abs=0.05)
    assert shapes.max_diameter_px == pytest.approx([200, 200], abs=0.05)
    assert shapes.circularity == pytest.approx([0.9087, 1], abs=0.002)
