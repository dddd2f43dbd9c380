import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

import toys
from somapoint.cells.outlines import trace_outlines
from somapoint.cells.raster import paint_area, paint_cells
from somapoint.cells.table import points_inside


@settings(max_examples=300)
@given(st.integers(0, 10**6), st.sampled_from([0.3, 0.7, 1.5]), st.sampled_from([0.5, 1, 1.37, 4]))
def test_outlines_of_any_labels_are_valid_and_disjoint_after_rounding(seed, blur_px, scale):
    fields = np.random.default_rng(seed).normal(size=(13, 28, 28)).astype(np.float32)
    edge_map = cv2.GaussianBlur(fields[0], (0, 0), blur_px) + np.float32(0.1)
    owners = np.argmax([cv2.GaussianBlur(f, (0, 0), 2 * blur_px) for f in fields[1:]], axis=0)
    cells, _ = trace_outlines((owners + 1) * (edge_map > 0), np.ones(12), edge_map)
    polygons = cells.shifted((100_001, 77)).scaled(scale).polygons
    assert len(polygons) and shapely.is_valid(polygons).all()
    first, second = np.triu_indices(len(polygons), 1)
    assert not shapely.relate_pattern(polygons[first], polygons[second], "2********").any()


def test_outlines_cover_exactly_the_labelled_pixels():
    labels = toys.true_labels(128, toys.scattered(128, seed=3))
    cells, _ = trace_outlines(labels, np.ones(labels.max()))
    assert np.array_equal(paint_cells(cells, labels.shape), labels)


def test_pixel_at_column_1_row_2_is_centred_on_1_5_and_2_5():
    labels = np.zeros((4, 4), int)
    labels[2, 1] = 1
    assert trace_outlines(labels, np.ones(1))[0].centroids_xy.tolist() == [[1.5, 2.5]]


def test_edge_map_gives_the_sub_pixel_outline():
    ys, xs = np.indices((32, 32)) + 0.5
    edge_map = np.float32(6.3 - np.hypot(xs - 15.2, ys - 16.9))
    cells, _ = trace_outlines(edge_map > 0, np.ones(1), edge_map)
    assert np.hypot(*(cells.vertices_xy - (15.2, 16.9)).T) == pytest.approx(6.3, abs=0.06)


def test_only_the_largest_piece_is_kept_and_a_cell_in_a_hole_is_swallowed():
    labels = np.zeros((12, 12), int)
    labels[0, 11] = labels[2:9, 2:9] = 1
    labels[4:7, 4:7] = 2
    cells, ids = trace_outlines(labels, np.ones(2))
    assert ids.tolist() == [1]
    assert paint_cells(cells, labels.shape).sum() == 49


def test_painted_area_is_the_pixels_whose_centres_it_holds():
    ring = shapely.Point(20, 21).buffer(17.3).difference(shapely.Point(19, 20).buffer(9.1))
    area = shapely.MultiPolygon([shapely.box(17.2, 17.2, 22.1, 22.7), ring])
    ys, xs = np.indices((36, 50)) + 0.5
    assert np.array_equal(paint_area(area, (36, 50)), shapely.contains_xy(area, xs, ys))


def test_point_on_a_shared_border_belongs_to_one_side():
    point = np.array([[5.0, 3.0]])
    sides = [points_inside(point, shapely.box(x, 0, x + 5, 9))[0] for x in (0, 5)]
    assert sides == [False, True]
