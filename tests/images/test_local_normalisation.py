"""A scaled fluorescence pixel depends on the model and on nearby pixels alone."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import somapoint
import toys
from somapoint.images.image import ArrayImage, Box
from somapoint.images.local_statistics import MAX_DISTANCE_PX
from somapoint.images.resampling import Resampled
from somapoint.images.scaling import Fluorescence, FluorescenceImage
from somapoint.images.tissue import TissueFinder

SCALING = Fluorescence(spread_ratio=(60,), noise_ratio=(10,), peak_fraction=(1 / 6,))
CENTRES = toys.scattered(640, seed=3, spacing_px=48)
PIXELS = toys.fluorescence(640, CENTRES)
NOISE = np.random.default_rng(5).normal(0, 70, PIXELS.shape)


def scale_pixels(pixels, box=None):
    image = FluorescenceImage(Resampled(ArrayImage(pixels), 1), SCALING)
    return image.read(box or image.box)[0]


def count_cells(model, pixels, right_px=np.inf):
    return (somapoint.detect(model, pixels).centroids_xy[:, 0] < right_px).sum()


@pytest.fixture(scope="module")
def model():
    centres = toys.scattered(320, seed=0)
    return somapoint.train(toys.fluorescence(320, centres), centres)


@settings(max_examples=25)
@given(st.integers(0, 600), st.integers(0, 600), st.integers(1, 300), st.integers(1, 300))
def test_a_box_has_the_values_that_the_whole_image_has(left, top, width, height):
    box = Box(left, top, left + width, top + height).clipped(Box(0, 0, 631, 610))
    pixels = PIXELS[:610, :631]
    np.testing.assert_allclose(
        scale_pixels(pixels, box), scale_pixels(pixels)[box.slices], atol=1e-5
    )


@settings(max_examples=25)
@given(st.integers(0, 639), st.integers(0, 639), st.integers(0, 65535))
def test_distant_pixels_change_nothing(x, y, level):
    box = Box(x, y, x + 1, y + 1)
    near = box.grown(MAX_DISTANCE_PX).clipped(Box(0, 0, 640, 640)).slices
    changed = np.random.default_rng(level).integers(level + 1, size=PIXELS.shape, dtype=np.uint16)
    changed[near] = PIXELS[near]
    assert scale_pixels(changed, box) == scale_pixels(PIXELS, box)


@settings(max_examples=10)
@given(st.floats(1e-4, 1e3), st.floats(0, 100))
def test_gain_and_offset_change_nothing(gain, offset):
    exposed = np.float32((PIXELS + offset) * gain)
    np.testing.assert_allclose(scale_pixels(exposed), scale_pixels(PIXELS), atol=1e-3)


def test_a_packed_band_keeps_its_contrast():
    band = [(x, y) for x in range(6, 640, 12) for y in range(262, 380, 12)]
    pixels = np.maximum(PIXELS, toys.fluorescence(640, band, radius_px=8))
    sparse = np.maximum(PIXELS, toys.fluorescence(640, band[::9], radius_px=8))
    columns, rows = np.transpose(band[::9])
    heights = [np.median(scale_pixels(each)[rows, columns]) for each in (pixels, sparse)]
    assert heights[0] == pytest.approx(heights[1], rel=0.25)


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda pixels: pixels // 2, id="half the exposure"),
        pytest.param(lambda pixels: pixels * 16, id="16 times the exposure"),
        pytest.param(lambda pixels: np.uint8(pixels >> 4), id="8 bits"),
        pytest.param(lambda pixels: np.uint8((pixels / 5).clip(0, 255)), id="saturated"),
        pytest.param(lambda pixels: pixels.clip(430) - 430, id="background clipped to zero"),
        pytest.param(lambda pixels: np.float32(pixels + NOISE), id="twice the noise"),
        pytest.param(lambda _: np.uint8(90 * toys.cover(640, CENTRES)), id="no noise"),
    ],
)
def test_the_count_does_not_depend_on_how_the_pixels_were_recorded(model, convert):
    assert count_cells(model, convert(PIXELS)) == len(CENTRES)


@pytest.mark.parametrize("width_px", [7, 150, 900])
@pytest.mark.parametrize("glass_noise", [0, 8])
def test_an_empty_margin_adds_and_removes_no_cell(model, width_px, glass_noise):
    glass = np.random.default_rng(0).normal(4 * glass_noise, glass_noise, (640, width_px))
    assert count_cells(model, np.hstack([np.uint16(glass.clip(0)), PIXELS])) == len(CENTRES)


@pytest.mark.parametrize("gain", [0.25, 5])
def test_neighbouring_tissue_changes_no_count(model, gain):
    pixels = np.hstack([PIXELS, np.uint16(gain * toys.fluorescence(640, toys.scattered(640, 4)))])
    assert count_cells(model, pixels, right_px=576) == (CENTRES[:, 0] < 576).sum()


def test_a_negative_control_has_no_cells(model):
    assert count_cells(model, toys.fluorescence(640, [])) == 0


def draw_packed_area(side_px):
    """Return touching cells with 9% of background between them."""
    rows, columns = np.mgrid[: side_px // 13 + 1, : side_px // 15 + 1].reshape(2, -1)
    centres = np.column_stack([15 * (columns + rows % 2 / 2), 13 * rows])
    return toys.fluorescence(side_px, centres)


def test_a_wide_packed_area_keeps_most_of_its_contrast(model):
    scaled = model.plan.prepare(ArrayImage(draw_packed_area(640))).read(Box(200, 200, 440, 440))
    assert scaled.max() - scaled.min() > 0.9


def test_glass_is_skipped_but_neither_a_packed_area_nor_a_faint_cell(model):
    def find_content(pixels):
        scaled = model.plan.prepare(ArrayImage(pixels))
        return TissueFinder(scaled, 32, 16).patches(scaled.box, scaled.box)[1]

    glass = toys.fluorescence(640, [])
    assert not find_content(glass).any()
    assert find_content(draw_packed_area(640)).all()
    assert find_content(np.uint16(glass + 250 * toys.cover(640, [(300, 300)])))[4, 4]


@pytest.mark.parametrize("width_px", [64, 100, 150])
def test_a_narrow_strip_of_tissue_is_not_measured_against_the_glass(width_px):
    tissue, strip = PIXELS + 4000, np.s_[:, 270 : 270 + width_px]
    slide = np.uint16(np.random.default_rng(0).normal(100, 8, PIXELS.shape))
    slide[strip] = tissue[strip]
    assert np.abs(scale_pixels(slide) - scale_pixels(tissue))[strip].mean() < 0.05


def test_denoising_does_not_amplify_the_cells(model):
    def scale_with_model(pixels):
        scaled = model.plan.prepare(ArrayImage(pixels))
        return np.percentile(scaled.read(scaled.box), 99)

    assert scale_with_model(cv2.GaussianBlur(PIXELS, (0, 0), 2)) < 1.3 * scale_with_model(PIXELS)
