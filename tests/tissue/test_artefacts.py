"""Folds, defocus and ink, and the clean tissue that resembles them."""

import cv2
import numpy as np
import pytest

from somapoint.simulation.artefacts import (
    add_defocus,
    add_fold,
    add_ink,
    add_packed_layer,
    convert_pixels,
    draw_band,
)
from somapoint.simulation.section import SimulatedSection
from somapoint.tissue.states import PatchState
from tissue_scenes import (
    BRIGHTFIELD,
    FLUORESCENCE,
    KINDS,
    STAIN_DENSITY,
    WHITE_LEVELS,
    bin_coverage,
    classify_image,
    draw_tissue,
)

SIZE_PX = 640
SHAPE = (SIZE_PX, SIZE_PX)


def assert_band_is_found(states, state, width_px, angle_deg, max_rim_px=64):
    is_inside = bin_coverage(draw_band(SHAPE, width_px, angle_deg)) > 0.5
    is_far = bin_coverage(draw_band(SHAPE, width_px + 2 * max_rim_px, angle_deg)) == 0
    assert (states[is_inside] == state).mean() > 0.8
    assert (states[is_far] == PatchState.TISSUE).all()


@pytest.mark.parametrize(
    ("kind", "width_px", "angle_deg"),
    [(BRIGHTFIELD, 80, 0), *((kind, *band) for kind in KINDS for band in [(110, 50), (160, 100)])],
)
def test_fold_is_found(kind, width_px, angle_deg):
    coverage = draw_band(SHAPE, width_px, angle_deg)
    pixels = add_fold(draw_tissue(kind, SIZE_PX), coverage, WHITE_LEVELS[kind])
    assert_band_is_found(classify_image(kind, pixels), PatchState.FOLD, width_px, angle_deg)


@pytest.mark.parametrize(
    ("kind", "contrast"),
    [
        (BRIGHTFIELD, tuple(-0.7 * density for density in STAIN_DENSITY)),
        (BRIGHTFIELD, tuple(-1.3 * density for density in STAIN_DENSITY)),
        (FLUORESCENCE, (2.5,)),
        (FLUORESCENCE, (5.0,)),
    ],
)
@pytest.mark.parametrize("width_px", [48, 100, 150])
def test_packed_layer_is_tissue(kind, contrast, width_px):
    coverage = draw_band(SHAPE, width_px, 30)
    pixels = add_packed_layer(draw_tissue(kind, SIZE_PX), coverage, 7, contrast)
    assert (classify_image(kind, pixels) == PatchState.TISSUE).all()


def test_simulated_hippocampus_is_tissue():
    section = SimulatedSection(3072, 3072, glass_share=0)
    states = classify_image(
        BRIGHTFIELD, section.read(section.box), has_reference=False, downsample=4
    )
    assert (states == PatchState.TISSUE).all()


@pytest.mark.parametrize(("kind", "factor"), [(BRIGHTFIELD, 0.8), (FLUORESCENCE, 2)])
def test_adjacent_tissue_with_another_background_is_no_fold(kind, factor):
    pixels = draw_tissue(kind, SIZE_PX).astype(float)
    pixels[:, SIZE_PX // 2 :] *= factor
    states = classify_image(kind, convert_pixels(pixels, np.dtype(np.uint8)))
    assert (states == PatchState.TISSUE).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("sigma_px", "expected"), [(1, PatchState.TISSUE), (3, PatchState.OUT_OF_FOCUS)]
)
def test_only_strong_blur_is_out_of_focus(kind, sigma_px, expected):
    assert (classify_image(kind, add_defocus(draw_tissue(kind), sigma_px)) == expected).all()


@pytest.mark.parametrize("kind", KINDS)
def test_partial_blur_is_found(kind):
    pixels = add_defocus(draw_tissue(kind, SIZE_PX), 3, draw_band(SHAPE, 220, 70))
    assert_band_is_found(classify_image(kind, pixels), PatchState.OUT_OF_FOCUS, 220, 70)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("factor", [1 / 4, 1 / 2, 1.5, 3])
def test_sharp_image_at_another_pixel_size_is_in_focus(kind, factor):
    method = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    pixels = cv2.resize(draw_tissue(kind), None, fx=factor, fy=factor, interpolation=method)
    assert (classify_image(kind, pixels, downsample=factor) == PatchState.TISSUE).all()


@pytest.mark.parametrize("density", [(2.5, 2.5, 2.5), (1.6, 0.5, 1.2)])
@pytest.mark.parametrize("width_px", [56, 120])
def test_pen_over_tissue_is_ink(density, width_px):
    pixels = add_ink(draw_tissue(BRIGHTFIELD, SIZE_PX), draw_band(SHAPE, width_px, 20), density)
    assert_band_is_found(classify_image(BRIGHTFIELD, pixels), PatchState.INK, width_px, 20)
