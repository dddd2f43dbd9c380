"""A patch's state depends on nearby pixels alone, and not on exposure or pixel type."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somapoint.images.image import Box
from somapoint.simulation.artefacts import add_defocus, add_fold, add_ink, draw_band
from somapoint.tissue.classifier import MAX_DISTANCE_PX
from somapoint.tissue.patch_statistics import PATCH_PX
from somapoint.tissue.states import PatchState
from tissue_scenes import (
    BRIGHTFIELD,
    KINDS,
    WHITE_LEVELS,
    classify_image,
    create_classifier,
    draw_glass,
    draw_tissue,
    paste_piece,
)

SIZE_PX = 1203
positions_px, sides_px = st.integers(0, SIZE_PX - 1), st.integers(1, 200)


@cache
def draw_slide(kind):
    """Return a section with every artefact on glass, and its states."""
    tissue, shape = draw_tissue(kind, 900), (900, 900)
    tissue = add_fold(tissue, draw_band(shape, 150, 35), WHITE_LEVELS[kind])
    tissue[600:, :400] = add_defocus(tissue, 3)[600:, :400]
    if kind == BRIGHTFIELD:
        tissue[:200] = add_ink(tissue[:200], draw_band((200, 900), 60, 0), (2.5, 2.5, 2.5))
    pixels = paste_piece(draw_glass(kind, SIZE_PX), tissue, 70, 290)
    return pixels, classify_image(kind, pixels)


@pytest.mark.parametrize("kind", KINDS)
def test_slide_has_every_state(kind):
    expected = set(PatchState) - (set() if kind == BRIGHTFIELD else {PatchState.INK})
    assert set(np.unique(draw_slide(kind)[1])) == expected


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tile_px", [112, 500])
def test_tiles_in_parallel_equal_the_whole_image(kind, tile_px):
    pixels, expected = draw_slide(kind)
    classifier, box = create_classifier(kind, pixels)
    tiles = [tile.clipped(box) for tile in box.tiles(tile_px, tile_px)]
    with ThreadPoolExecutor(3) as pool:
        for grid, states in pool.map(classifier.classify_patches, tiles):
            np.testing.assert_array_equal(states, expected[grid.slices])


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=25)
@given(positions_px, positions_px, sides_px, sides_px)
def test_selection_equals_the_whole_image(kind, left, top, width, height):
    pixels, expected = draw_slide(kind)
    classifier, box = create_classifier(kind, pixels)
    grid, states = classifier.classify_patches(
        Box(left, top, left + width, top + height).clipped(box)
    )
    np.testing.assert_array_equal(states, expected[grid.slices])


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=25)
@given(positions_px, positions_px, st.sampled_from(["glass", "black", "mirrored"]))
def test_distant_pixels_change_nothing(kind, x, y, replacement):
    pixels, expected = draw_slide(kind)
    grid = Box.around((x, y, x + 1, y + 1), PATCH_PX)
    near = Box(*(PATCH_PX * edge for edge in grid)).grown(MAX_DISTANCE_PX)
    near = near.clipped(Box(0, 0, SIZE_PX, SIZE_PX))
    if replacement == "mirrored":
        changed = pixels[::-1, ::-1].copy()
    else:
        changed = np.full_like(pixels, 0 if replacement == "black" else pixels[0, 0])
    changed[near.slices] = pixels[near.slices]
    assert classify_image(kind, changed)[grid.slices] == expected[grid.slices]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("factor", "dtype"),
    [(0.5, np.uint8), (2, np.uint16), (16, np.uint16), (257, np.uint16), (1 / 255, np.float32)],
)
def test_exposure_and_pixel_type_change_few_patches(kind, factor, dtype):
    pixels, expected = draw_slide(kind)
    changed = pixels * float(factor)
    states = classify_image(
        kind, (changed if dtype == np.float32 else changed.round()).astype(dtype)
    )
    assert (states != expected).mean() < 0.02
