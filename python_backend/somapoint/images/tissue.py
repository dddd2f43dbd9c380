"""Telling tissue from glass, patch by patch on a fixed grid."""

import math

import cv2
import numpy as np

from somapoint.images.image import Box
from somapoint.images.local_statistics import (
    MAX_DISTANCE_PX,
    estimate_background,
    filter_median,
    sort_patches,
)
from somapoint.images.resampling import Resampled
from somapoint.images.scaling import (
    BrightfieldImage,
    Fluorescence,
    FluorescenceImage,
    ScaledImage,
    compute_optical_density,
)

#: The smallest cells are still two pixels across at this much coarser a view.
_COARSER = 4
_MIN_PATCH_PX = 64
#: Of a typical cell's contrast. Where nothing stands out even this much, no cell can lie.
_LEAST_CONTRAST = 0.1
#: In spreads of the coarse view. Smoothed white noise peaks about 3.5 above its background.
_MAX_NOISE_PEAK = 4.5
#: Of the background. Higher peaks may be packed cells, whose spread is no noise.
_MAX_NOISE_FRACTION = 0.15
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class TissueFinder:
    """It goes by local contrast, not by darkness, so pale tissue and lone cells are kept."""

    def __init__(self, scaled: ScaledImage, reach_px: int, alignment_px: int) -> None:
        unit_px = math.lcm(_COARSER, alignment_px)
        self.patch_px = unit_px * math.ceil(max(_MIN_PATCH_PX, reach_px) / unit_px)
        self._scaled, view = scaled, scaled.view
        self._coarse = Resampled(view.image, view.downsample * _COARSER, view.channels)

    def patches(self, box: Box, read_next: Box) -> tuple[Box, np.ndarray]:
        """The patches that `box` touches, in patch units, and which have anything in or by them."""
        grid, step = Box.around(box, self.patch_px), self.patch_px // _COARSER
        is_fluorescence = isinstance(self._scaled, FluorescenceImage)
        context = Box(*(step * edge for edge in grid.grown(1 + is_fluorescence)))
        inside = context.clipped(self._coarse.box)
        if not all(inside.shape):
            return grid, np.ones(grid.shape, bool)
        left, top, right, bottom = np.abs(np.subtract(context, inside))
        if is_fluorescence:
            read_next = read_next.grown(MAX_DISTANCE_PX)
        planes = np.pad(
            self._read(inside, read_next), ((0, 0), (top, bottom), (left, right)), "reflect"
        )
        match self._scaled:
            case FluorescenceImage(scaling=scaling):
                contrasts = _compute_peak_heights(planes, step, scaling, self._coarse.image.dtype)
            case BrightfieldImage(scaling=brightfield):
                contrasts = [r / brightfield.cell_density for r in _compute_ranges(planes, step)]
        return grid, np.max(contrasts, axis=0)[1:-1, 1:-1] > _LEAST_CONTRAST

    def _read(self, box: Box, read_next: Box) -> np.ndarray:
        view = self._scaled.view
        if self._coarse.level != view.level or min(view.box.shape) < _COARSER:
            return self._coarse.read(box)
        # With no coarser level, one read serves both this and the next, as the view remembers it.
        fine_box = Box(*(_COARSER * edge for edge in box))
        both = Box(*map(min, fine_box[:2], read_next[:2]), *map(max, fine_box[2:], read_next[2:]))
        view.read(both.clipped(view.box))
        fine = view.read(fine_box)
        size = box.shape[::-1]
        binned = [cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in fine]
        return np.stack(binned)


def _compute_ranges(planes: np.ndarray, step: int) -> list[np.ndarray]:
    """Return, per channel, the range of optical density in each patch and its neighbours."""
    squares = planes.reshape(len(planes), -1, step, planes.shape[2] // step, step)
    ranges = []
    for maxima, minima in zip(squares.max(2).max(3), squares.min(2).min(3), strict=True):
        extremes = np.stack([cv2.erode(minima, _NEIGHBOURS), cv2.dilate(maxima, _NEIGHBOURS)])
        darkest, lightest = compute_optical_density(extremes, extremes[1].clip(min=1e-12))
        ranges.append(darkest - lightest)
    return ranges


def _compute_peak_heights(
    planes: np.ndarray, step: int, scaling: Fluorescence, dtype: np.dtype
) -> list[np.ndarray]:
    """Return, per channel, the highest scaled peak in each inner patch and its neighbours."""
    heights = []
    for plane, ratio, min_contrast in zip(
        planes, scaling.spread_ratio, scaling.get_min_contrast(dtype), strict=True
    ):
        background, spread = estimate_background(sort_patches(plane, step))
        by_noise = np.minimum(
            max(ratio, _MAX_NOISE_PEAK / _LEAST_CONTRAST) * filter_median(spread, 1),
            _MAX_NOISE_FRACTION / _LEAST_CONTRAST * background[1:-1, 1:-1],
        )
        contrast = np.maximum(by_noise, min_contrast)
        smooth = cv2.blur(plane, (2, 2)).reshape(-1, step, plane.shape[1] // step, step)
        peaks = (smooth.max(axis=1).max(axis=2) - background)[1:-1, 1:-1]
        heights.append(cv2.dilate(peaks / contrast, _NEIGHBOURS))
    return heights
