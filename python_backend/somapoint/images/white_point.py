"""The white level of brightfield, from nearby pixels only, on a grid fixed to the image."""

import math

import cv2
import numpy as np

from somapoint.images.filters import filter_max
from somapoint.images.image import Box
from somapoint.images.local_statistics import PATCH_PX, interpolate_patches
from somapoint.images.resampling import Resampled

#: In patches: of the search for the brightest level, and of the ramp between two white levels.
_SEARCH_RADIUS, _RAMP_RADIUS = 8, 1
#: No pixel further than this from another, along x or y, affects its white level.
MAX_DISTANCE_PX = (_SEARCH_RADIUS + _RAMP_RADIUS + 2) * PATCH_PX
#: The optical density between two neighbouring white levels.
WHITE_STEP_DENSITY = math.log(2) / 2
_ROW_STEP_PX = 8
#: A level must hold along a row for this many pixels, so that a hot pixel does not count.
_RUN_PX = 4
_MAX_8_BIT_WHITE = 256
_MIN_INTEGER_WHITE, _MIN_FLOAT_WHITE = 32, 1e-12


def compute_white(view: Resampled, box: Box) -> np.ndarray:
    """Return white for each pixel of a non-empty `box` in `view`; a 0-d array if it is uniform.

    White is the brightest level nearby, rounded up to a half power of two. It is therefore the
    same on glass and on tissue, and follows the exposure in steps that training covers.
    """
    patches = Box.around(box, PATCH_PX)
    grid = patches.grown(1 + _RAMP_RADIUS)
    # Further pixels could only raise white, so most 8-bit images need no margin.
    if view.image.dtype == np.uint8 and _find_white(view, grid, patches).min() == _MAX_8_BIT_WHITE:
        return np.array(_MAX_8_BIT_WHITE, np.float32)
    white = _find_white(view, grid, grid.grown(_SEARCH_RADIUS))
    if white.min() == white.max():
        return np.array(white[0, 0])
    inner = np.s_[_RAMP_RADIUS:-_RAMP_RADIUS]
    ramps = cv2.blur(white, (2 * _RAMP_RADIUS + 1,) * 2)[inner, inner]
    return interpolate_patches(ramps, patches.grown(1), box)


def _find_white(view: Resampled, grid: Box, searched: Box) -> np.ndarray:
    """Return white for each patch of `grid`, from the patches in `searched`."""
    context = grid.grown(_SEARCH_RADIUS)
    searched = searched.clipped(Box.around(view.box, PATCH_PX))
    planes = view.read(Box(*(PATCH_PX * edge for edge in searched)).clipped(view.box))
    levels = np.zeros(context.shape, np.float32)
    levels[searched.within(context).slices] = _measure_levels(planes)
    highest = filter_max(levels, _SEARCH_RADIUS)[grid.within(context).slices]
    minimum = _MIN_FLOAT_WHITE if view.image.dtype.kind == "f" else _MIN_INTEGER_WHITE
    return np.exp2(np.ceil(2 * np.log2(highest.clip(min=minimum)) - 1e-3) / 2)


def _measure_levels(planes: np.ndarray) -> np.ndarray:
    """Return the brightest level of each patch, in any channel."""
    rows = planes[:, ::_ROW_STEP_PX].max(axis=0)
    rows_per_patch = PATCH_PX // _ROW_STEP_PX
    padding = ((0, -len(rows) % rows_per_patch), (0, -rows.shape[1] % PATCH_PX))
    rows = np.pad(rows, padding, "reflect")
    runs = np.minimum.reduce([rows[:, start::_RUN_PX] for start in range(_RUN_PX)])
    patch_shape = (rows_per_patch, rows.shape[1] // PATCH_PX, PATCH_PX // _RUN_PX)
    return runs.reshape(-1, *patch_shape).max(axis=1).max(axis=2)
