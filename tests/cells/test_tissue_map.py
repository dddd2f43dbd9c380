import numpy as np
import pytest
import shapely

from somapoint.cells.tissue_map import TissueMap
from somapoint.serialization import decode_record, encode_record


def create_map(seed):
    random = np.random.default_rng(seed)
    return TissueMap(7.3, (3, 1), random.random((11, 14)) < random.uniform(0.2, 0.8))


@pytest.mark.parametrize("seed", range(20))
def test_area_inside_a_polygon_equals_that_of_the_overlay(seed):
    tissue_map, random = create_map(seed), np.random.default_rng(seed)
    # Self-crossing rings give holes and several parts, and they reach past the map on all sides.
    outlines = shapely.make_valid(shapely.polygons(random.uniform(-20, 150, (8, 12, 2))))
    on_grid = shapely.box(5 * 7.3, 2 * 7.3, 9 * 7.3, 40 * 7.3)
    geometries = [*outlines, on_grid, shapely.Polygon(), shapely.box(-1e9, -1e9, 1e9, 1e9)]
    expected_px2 = shapely.area(shapely.intersection(geometries, tissue_map.compute_polygons()))
    assert tissue_map.compute_areas_px2(geometries) == pytest.approx(expected_px2, abs=1e-3)
    assert expected_px2[-1] == pytest.approx(tissue_map.mask.sum() * 7.3**2)


@pytest.mark.parametrize("seed", range(5))
def test_polygons_are_valid_and_hold_the_points_of_the_mask(seed):
    tissue_map = create_map(seed)
    points_xy = np.random.default_rng(seed).uniform(0, 140, (2000, 2))
    polygons = tissue_map.compute_polygons()
    assert polygons.is_valid
    assert (shapely.contains_xy(polygons, points_xy) == tissue_map.contains(points_xy)).all()


@pytest.mark.parametrize("shape", [(0, 0), (3, 2)])
def test_map_without_tissue_has_no_area(shape):
    tissue_map = TissueMap(16, (0, 0), np.zeros(shape, bool))
    assert tissue_map.compute_polygons().is_empty
    assert tissue_map.compute_areas_px2([shapely.box(0, 0, 99, 99)]).tolist() == [0]


def test_stored_map_is_restored_and_a_truncated_one_is_refused():
    stored = encode_record(tissue_map := create_map(0))
    restored = decode_record(TissueMap, stored)
    assert (restored.patch_px, restored.origin_xy) == (7.3, (3, 1))
    assert restored.mask.tolist() == tissue_map.mask.tolist()
    with pytest.raises(ValueError, match="reshape"):
        decode_record(TissueMap, stored | {"mask": stored["mask"] | {"rows": 50}})
