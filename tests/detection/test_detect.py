import cv2
import numpy as np
import pytest
import shapely

import somapoint
import toys
from somapoint import Annotations, Area, InputError

CENTRES = toys.scattered(400, seed=9)
CROWDED = toys.scattered(400, seed=9, spacing_px=17)


@pytest.fixture(params=["brightfield_model", "yen_model"])
def model(request):
    return request.getfixturevalue(request.param)


def test_unseen_cells_are_found_and_outlined(model):
    cells = somapoint.detect(model, toys.brightfield(400, CENTRES))
    scores = somapoint.evaluate(cells, CENTRES, toys.true_labels(400, CENTRES))
    assert scores.det_f1 == scores.seg_f1 == 1
    # Yen's threshold lies close to the background, so its outlines are generous.
    assert scores.aji > (0.85 if model.method == "fast" else 0.55)
    assert ((cells.confidence >= model.min_confidence) & (cells.confidence <= 1)).all()


@pytest.mark.parametrize("tile_px", [64, 150])
def test_tile_size_does_not_change_the_cells(model, tile_px):
    pixels = toys.brightfield(400, CROWDED)[:391]
    whole, tiled = (somapoint.detect(model, pixels, tile_px=size) for size in (1024, tile_px))
    assert len(whole) == len(tiled) > 200
    assert shapely.hausdorff_distance(*map(toys.in_reading_order, (whole, tiled))).max() < 0.2
    assert shapely.is_valid(tiled.polygons).all()
    assert shapely.union_all(tiled.polygons).area == pytest.approx(tiled.areas_px2.sum(), abs=1e-6)


def test_regions_select_cells_without_changing_them(model):
    pixels = toys.brightfield(400, CROWDED)
    region, ignored = shapely.Point(250, 230).buffer(90), shapely.box(200, 200, 260, 260)
    areas = Annotations.of([], (Area(region, "CA1"), Area(ignored, "Ignore*")))
    everywhere, selected = (
        somapoint.detect(model, pixels),
        somapoint.detect(model, pixels, regions=areas),
    )
    expected = everywhere.select(everywhere.inside(region.difference(ignored)))
    assert len(selected) == len(expected) > 20
    assert shapely.hausdorff_distance(*map(toys.in_reading_order, (selected, expected))).max() < 0.2


@pytest.mark.parametrize("level", [0, 200, 243, 255])
def test_blank_glass_or_black_gives_no_cells(model, level):
    grain = np.random.default_rng(0).normal(0, 2 if level else 0, (300, 300, 3))
    assert len(somapoint.detect(model, np.uint8(np.clip(level + grain, 0, 255)))) == 0


@pytest.mark.parametrize("level", [0, 250])
@pytest.mark.parametrize("padding_px", [(5, 9), (160, 208)])
def test_black_or_glass_padding_does_not_change_the_count(model, level, padding_px):
    padded = np.pad(
        toys.brightfield(400, CENTRES), (padding_px, padding_px, (0, 0)), constant_values=level
    )
    assert len(somapoint.detect(model, padded)) == len(CENTRES)


def test_black_cell_is_not_taken_for_padding(yen_model):
    pixels = toys.brightfield(100, [])
    pixels[toys.cover(100, [(50, 50)]) > 0.5] = 0
    assert len(somapoint.detect(yen_model, pixels)) == 1


@pytest.mark.parametrize("blotch_px", [2, 5, 15])
@pytest.mark.parametrize(("dtype", "level"), [(np.uint16, 400), (np.uint8, 20), (np.float32, 0.01)])
def test_empty_fluorescence_field_with_blotchy_noise_gives_no_cells(
    fluorescence_model, blotch_px, dtype, level
):
    grain, blotches = np.random.default_rng(0).normal(size=(2, 512, 512))
    blotches = cv2.GaussianBlur(blotches, (0, 0), blotch_px)
    field = level * (1 + 0.1 * grain + 0.15 * blotches / blotches.std())
    assert len(somapoint.detect(fluorescence_model, field.astype(dtype), pixel_size_um=1)) == 0


@pytest.mark.parametrize("downsample", [1, 2.5, 4])
def test_planted_cell_comes_back_within_half_a_pixel(fluorescence_model, downsample):
    planted_xy = np.array([61.3, 70.8]) * downsample
    pixels = toys.fluorescence(int(131 * downsample), [planted_xy], toys.RADIUS_PX * downsample)
    cells = somapoint.detect(fluorescence_model, pixels, pixel_size_um=1 / downsample)
    assert len(cells) == 1
    assert np.hypot(*(cells.centroids_xy[0] - planted_xy)) < 0.5


def test_fluorescence_model_serves_other_depths_and_grey_saved_as_rgb(fluorescence_model):
    pixels = toys.fluorescence(400, CENTRES)
    with_nan = np.float32(pixels / 65535)
    with_nan[0, :5] = np.nan
    for variant in (np.dstack([np.uint8(pixels >> 4)] * 3), with_nan, pixels * 16):
        assert len(somapoint.detect(fluorescence_model, variant, pixel_size_um=1)) == len(CENTRES)


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (5, 3)])
def test_tiny_image_gives_no_cells(model, shape):
    assert len(somapoint.detect(model, np.full((*shape, 3), 220, np.uint8))) == 0


def test_pixel_size_on_one_side_only_is_asked_for(fluorescence_model, brightfield_model):
    with pytest.raises(InputError, match="with --pixel-size"):
        somapoint.detect(fluorescence_model, toys.fluorescence(64, []))
    fine = toys.brightfield(128, [(64, 64)], 2 * toys.RADIUS_PX)
    with pytest.raises(InputError, match="with --trained-pixel-size"):
        somapoint.detect(brightfield_model, fine, pixel_size_um=0.5)
    assert len(somapoint.detect(brightfield_model.trained_at(1.0), fine, pixel_size_um=0.5)) == 1
