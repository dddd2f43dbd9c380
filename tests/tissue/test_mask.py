"""Tissue against glass."""

import numpy as np
import pytest

import toys
from somapoint.images.image import Box
from somapoint.simulation.artefacts import add_ink, draw_band
from somapoint.tissue.patch_statistics import PATCH_PX
from somapoint.tissue.states import PatchState
from tissue_scenes import (
    BRIGHTFIELD,
    FLUORESCENCE,
    KINDS,
    classify_image,
    create_classifier,
    draw_glass,
    draw_tissue,
    paste_piece,
)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("has_cells", [True, False])
@pytest.mark.parametrize("has_reference", [True, False])
def test_full_field_is_all_tissue(kind, has_cells, has_reference):
    pixels = draw_tissue(kind, 500, has_cells=has_cells)
    assert (classify_image(kind, pixels, has_reference=has_reference) == PatchState.TISSUE).all()


def test_black_background_between_nuclei_is_tissue():
    pixels = np.uint8(150 * toys.cover(512, toys.scattered(512, 0, spacing_px=96)))
    assert (classify_image(FLUORESCENCE, pixels, has_reference=False) == PatchState.TISSUE).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("level", "noise"), [(None, None), (0, 0), (255, 0)])
def test_empty_field_is_glass(kind, level, noise):
    assert not classify_image(kind, draw_glass(kind, 512, level, noise)).any()


def test_camera_offset_with_read_noise_is_glass():
    pixels = np.random.default_rng(0).normal(400, 12, (1024, 1024)).astype(np.uint16)
    assert not classify_image(FLUORESCENCE, pixels).any()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("level", "noise"), [(None, None), (0, 0)])
@pytest.mark.parametrize("margin_px", [67, 256, 265])
def test_area_of_a_piece_does_not_depend_on_its_margin(kind, level, noise, margin_px):
    slide = draw_glass(kind, 512 + 2 * margin_px, level, noise)
    states = classify_image(kind, paste_piece(slide, draw_tissue(kind), margin_px, margin_px))
    assert states.max() == PatchState.TISSUE
    assert np.count_nonzero(states) * PATCH_PX**2 == pytest.approx(512**2, rel=0.04)


@pytest.mark.parametrize("density", [(2.5, 2.5, 2.5), (1.6, 0.5, 1.2), (2.0, 1.5, 0.3)])
@pytest.mark.parametrize("has_reference", [True, False])
def test_pen_on_glass_is_glass(density, has_reference):
    pixels = add_ink(draw_glass(BRIGHTFIELD, 768), draw_band((768, 768), 56, 20), density)
    assert (classify_image(BRIGHTFIELD, pixels, has_reference=has_reference) > 0).mean() < 0.01


def test_dust_on_glass_is_glass():
    specks = toys.cover(768, toys.scattered(768, 0, spacing_px=128))[..., None]
    pixels = np.uint8(draw_glass(BRIGHTFIELD, 768) * (1 - 0.8 * specks))
    assert not classify_image(BRIGHTFIELD, pixels).any()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (17, 33), (200, 15)])
def test_image_smaller_than_the_filters_has_a_state_per_patch(kind, shape):
    states = classify_image(kind, draw_tissue(kind, 256)[: shape[0], : shape[1]])
    assert states.shape == tuple(-(-side // PATCH_PX) for side in shape)
    assert states.max() <= PatchState.TISSUE


def test_patches_outside_the_image_are_glass():
    classifier, _ = create_classifier(BRIGHTFIELD, draw_tissue(BRIGHTFIELD, 256))
    grid, states = classifier.classify_patches(Box(-10, 250, 20, 280))
    assert grid == Box(-1, 15, 2, 18)
    assert states.tolist() == [[0, 1, 1], [0, 0, 0], [0, 0, 0]]
    assert not classifier.classify_patches(Box(300, 300, 400, 400))[1].any()
