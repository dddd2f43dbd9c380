"""Background statistics of fluorescence, from nearby pixels only, on a grid fixed to the image."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from somapoint.images.filters import filter_masked_mean, filter_max
from somapoint.images.image import Box
from somapoint.images.resampling import Resampled

PATCH_PX = 32
#: In patches. The median ignores a packed band or a hole that is up to this wide.
_MEDIAN_RADIUS = 4
#: The median rounds off a corner of tissue by up to this many patches.
_CORNER_RADIUS = 3
#: The spread of white noise, in units of `LocalStatistics.noise`.
WHITE_NOISE_SPREAD = 0.2
_MIN_STRIP_SPREADS, _MAX_STRIP_SPREAD_PER_NOISE = 10, 0.6
#: A strip is at least three patches long, in one of four directions.
_LINES = [
    np.ones((1, 3), np.uint8),
    np.ones((3, 1), np.uint8),
    np.eye(3, dtype=np.uint8),
    np.eye(3, dtype=np.uint8)[::-1].copy(),
]
_PEAK_WINDOW = np.array([1.0, 2, 3, 3, 3, 3, 3, 2, 1])
#: One further patch is for the interpolation.
_MARGIN = _MEDIAN_RADIUS + _CORNER_RADIUS + 1
#: No pixel further than this from another, along x or y, affects its statistics.
MAX_DISTANCE_PX = (_MARGIN + 1) * PATCH_PX


class LocalStatistics(NamedTuple):
    """Each array is (channels, rows, columns), in the image's units, with a value per patch."""

    background: np.ndarray
    #: Of the background's texture and noise. It is proportional to the exposure.
    spread: np.ndarray
    #: Of single pixels. It is all that glass has, and shows where a detector clips the background.
    noise: np.ndarray
    #: The typical height of the bright objects nearby, above their background.
    peak: np.ndarray


def compute_local_statistics(view: Resampled, grid: Box) -> LocalStatistics:
    """Return the statistics of the patches in `grid`, which may pass the image by one patch."""
    context = grid.grown(_MARGIN - 1)
    inside = context.clipped(Box.around(view.box, PATCH_PX))
    planes = view.read(Box(*(PATCH_PX * edge for edge in inside)).clipped(view.box))
    left, top, right, bottom = np.abs(np.subtract(context, inside))
    channels = []
    for plane in planes:
        patches = np.pad(_measure_patches(plane), ((0, 0), (top, bottom), (left, right)), "reflect")
        channels.append(_combine_patches(patches))
    return LocalStatistics(*np.stack(channels, axis=1))


def interpolate_patches(values: np.ndarray, grid: Box, box: Box) -> np.ndarray:
    """Return the pixels of `box` from a value per patch of `grid`, which passes it by a patch."""
    covered = Box(*(PATCH_PX * edge for edge in grid))
    return cv2.resize(values, covered.shape[::-1])[box.within(covered).slices]


def sort_patches(plane: np.ndarray, side_px: int) -> np.ndarray:
    """Return (rows, columns, side_px ** 2) ascending values. `side_px` divides both sides."""
    rows, columns = (length // side_px for length in plane.shape)
    patches = np.empty((rows, columns, side_px, side_px), np.float32)
    patches[:] = plane.reshape(rows, side_px, columns, side_px).transpose(0, 2, 1, 3)
    values = patches.reshape(rows, columns, -1)
    values.sort()
    return values


def estimate_background(sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the level and the spread of each patch's darkest quarter, which cells rarely reach."""
    count = sorted_values.shape[-1] // 8
    level = sorted_values[..., count : 2 * count].mean(axis=-1)
    return level, level - sorted_values[..., :count].mean(axis=-1)


def filter_median(values: np.ndarray, radius: int) -> np.ndarray:
    """Return the median of each whole square window, so `radius` is lost on every side."""
    windows = sliding_window_view(values, (2 * radius + 1,) * 2)
    flat = np.sort(windows.reshape(*windows.shape[:2], -1))
    return flat[..., flat.shape[-1] // 2]


def _measure_patches(plane: np.ndarray) -> np.ndarray:
    """Return each patch's background, spread, noise and height, as (4, rows, columns)."""
    down, across = (-side % PATCH_PX for side in plane.shape)
    if down or across:
        plane = cv2.copyMakeBorder(plane, 0, down, 0, across, cv2.BORDER_REFLECT)
    binned = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    values = sort_patches(binned, PATCH_PX // 2)
    background, spread = estimate_background(values)
    # Smooth cells add almost nothing to the diagonal detail. One pair of rows in four is enough.
    differences = plane[0::8] - plane[1::8]
    detail = np.abs(differences[:, 0::2] - differences[:, 1::2])
    noise = cv2.resize(detail, background.shape[::-1], interpolation=cv2.INTER_AREA)
    # The third highest value is not that of a hot pixel.
    return np.stack([background, spread, noise, values[..., -3] - background])


def _combine_patches(patches: np.ndarray) -> np.ndarray:
    """Return the four statistics, without `_MARGIN - 1` patches on every side."""
    *own, heights = patches
    medians = [filter_median(values, _MEDIAN_RADIUS) for values in own]
    is_strip = _find_strips([_crop(values, _MEDIAN_RADIUS) for values in own], medians)
    combined = []
    for values, median in zip(own, medians, strict=True):
        strips = filter_masked_mean(_crop(values, _MEDIAN_RADIUS), is_strip, 1)
        combined.append(_crop(np.fmax(_extend_tissue(values, median), strips), _CORNER_RADIUS))
    return np.stack([*combined, _crop(_average_heights(heights), _MARGIN - 1)])


def _find_strips(own: list[np.ndarray], medians: list[np.ndarray]) -> np.ndarray:
    """Return 1 for tissue on glass that is too narrow for the median, and 0 elsewhere.

    Its background is raised and flat, patch after patch. Packed cells have gaps, and so a spread
    far above the noise; saturated ones have no noise.
    """
    (background, spread, noise), (median_background, median_spread, median_noise) = own, medians
    # A background that is clipped to zero has noise, but no spread.
    min_rise = _MIN_STRIP_SPREADS * np.maximum(median_spread, WHITE_NOISE_SPREAD * median_noise)
    is_raised = background > median_background + min_rise
    is_flat = (spread < _MAX_STRIP_SPREAD_PER_NOISE * noise) & (noise > 0.8 * median_noise)
    mask = (is_raised & is_flat).astype(np.float32)
    return np.max([cv2.morphologyEx(mask, cv2.MORPH_OPEN, line) for line in _LINES], axis=0)


def _average_heights(heights: np.ndarray) -> np.ndarray:
    """Return local means weighted by the squared height, to which empty patches add little."""
    cubes, squares = (
        cv2.sepFilter2D(heights.astype(float) ** power, -1, _PEAK_WINDOW, _PEAK_WINDOW)
        for power in (3, 2)
    )
    return np.divide(cubes, squares, out=np.zeros_like(heights), where=squares > 0)


def _extend_tissue(values: np.ndarray, median: np.ndarray) -> np.ndarray:
    """Return `median`, with the tissue's values carried a patch beyond its edges and corners.

    With the glass's values, the rim of the tissue would be scaled to the height of a cell.
    """
    corners = np.minimum(
        filter_max(median, _CORNER_RADIUS), _crop(filter_max(values, 1), _MEDIAN_RADIUS)
    )
    return np.maximum(filter_max(median, 1), corners)


def _crop(values: np.ndarray, margin: int) -> np.ndarray:
    return values[margin:-margin, margin:-margin]
