"""A scaled brightfield pixel depends on the model and on nearby pixels alone."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import somapoint
import toys
from somapoint.images.image import ArrayImage, Box
from somapoint.images.resampling import Resampled
from somapoint.images.scaling import Brightfield, BrightfieldImage
from somapoint.images.white_point import MAX_DISTANCE_PX, compute_white

SIDE_PX = 900
WHOLE = Box(0, 0, SIDE_PX, SIDE_PX)
CENTRES = toys.scattered(SIDE_PX, seed=3, spacing_px=48)
PIXELS = toys.brightfield(SIDE_PX, CENTRES)
#: Its white level takes three values.
SHADED = np.uint8(PIXELS * np.geomspace(1, 0.2, SIDE_PX)[:, None])


def scale_pixels(pixels, box=None):
    view = Resampled(ArrayImage(pixels), 1)
    return BrightfieldImage(view, Brightfield((0.1,) * 3, 1), 32).read(box or view.box)


@settings(max_examples=25)
@given(st.integers(0, 860), st.integers(0, 860), st.integers(1, 300), st.integers(1, 300))
def test_a_box_has_the_values_that_the_whole_image_has(left, top, width, height):
    box = Box(left, top, left + width, top + height).clipped(Box(0, 0, 897, 867))
    pixels = SHADED[:867, :897]
    expected = scale_pixels(pixels)[:, *box.slices]
    np.testing.assert_allclose(scale_pixels(pixels, box), expected, atol=1e-5)


@settings(max_examples=25)
@given(st.integers(0, SIDE_PX - 1), st.integers(0, SIDE_PX - 1), st.sampled_from([0, 60, 255]))
def test_distant_pixels_change_nothing(x, y, level):
    box = Box(x, y, x + 1, y + 1)
    near = box.grown(MAX_DISTANCE_PX).clipped(WHOLE).slices
    changed = np.full_like(SHADED, level)
    changed[near] = SHADED[near]
    np.testing.assert_allclose(scale_pixels(changed, box), scale_pixels(SHADED, box), atol=1e-5)


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [(PIXELS, 256), (PIXELS // 2, 128), (np.uint16(PIXELS) * 16, 4096), (PIXELS / 256, 1)],
)
def test_white_follows_the_exposure_and_ignores_a_hot_pixel(pixels, expected):
    pixels = pixels.copy()
    pixels[64, 64] = 2 * expected - 2 if expected != 256 else 255
    assert compute_white(Resampled(ArrayImage(pixels), 1), WHOLE) == expected


def test_a_dim_section_has_its_count_beside_a_bright_one(brightfield_model):
    glass = np.full((SIDE_PX, 400, 3), 110, np.uint8)
    cells = somapoint.detect(brightfield_model, np.hstack([PIXELS // 2, glass, PIXELS, PIXELS]))
    assert (cells.centroids_xy[:, 0] < SIDE_PX).sum() == len(CENTRES)
