"""Fitting the intensity scaling to clicked cells.

`rings` is (clicks, radii, angles, channels) in the images' units. `owners` indexes `views`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from somapoint.images.image import Box
from somapoint.images.local_statistics import (
    PATCH_PX,
    WHITE_NOISE_SPREAD,
    LocalStatistics,
    compute_local_statistics,
)
from somapoint.images.resampling import Resampled
from somapoint.images.scaling import (
    MIN_PEAK_FRACTION,
    Brightfield,
    Fluorescence,
    compute_optical_density,
    get_resolvable_contrast,
)
from somapoint.images.white_point import compute_white
from somapoint.labels.rings import RING_RADII_PX, inside_and_around

#: Below the first, noise would reach a cell's height. Above the second, a model of clean images
#: would find nothing in slightly noisier ones.
_SPREAD_RATIO_RANGE = (4, 250)
_NOISE_RATIO_RANGE = (1, 20)
#: The second is reached if images have no pixel noise.
_SPREAD_PER_NOISE_RANGE = (WHITE_NOISE_SPREAD, 100)
#: Of the training images' own ratio, so that shot noise at half the exposure changes nothing.
_NOISE_RATIO_FRACTION = 0.6
#: If the cells' heights vary this much more in spreads than in nearby peaks, the spread is that
#: of different cameras or of packed cells. It then only sets a floor, of so many spreads.
_MAX_DISPERSION_RATIO, _FLOOR_SPREAD_RATIO = 1.5, 25
#: The floor lies below the contrast at nearly all clicks, so that it hardly acts in training.
_FLOOR_PERCENTILE, _FLOOR_MARGIN = 2, 0.9
_MAX_MEDIAN_HEIGHT = 1.25
_PEAK_FRACTIONS = np.geomspace(MIN_PEAK_FRACTION, 1, 12)
#: Clicks within a square of this side share one read.
_GROUP_PX = 1024


def fit_brightfield(
    views: Sequence[Resampled],
    owners: np.ndarray,
    clicks_xy: np.ndarray,
    rings: np.ndarray,
    radii_px: np.ndarray,
) -> tuple[Brightfield, np.ndarray]:
    """Return the scaling, and `rings` scaled by it."""
    whites = np.empty(len(owners), np.float32)
    for view, rows, pixels_xy in _group_clicks(views, owners, clicks_xy):
        box = _get_bounding_box(pixels_xy)
        x, y = (pixels_xy - box[:2]).T
        whites[rows] = np.broadcast_to(compute_white(view, box), box.shape)[y, x]
    densities = compute_optical_density(rings, whites[:, None, None, None])
    inside, around = inside_and_around(densities, radii_px)
    background = np.percentile(around, 30, axis=0)
    cell = max(float((inside.mean(axis=0) - background).max()), 0.02)
    return Brightfield(tuple(background.tolist()), cell), (densities - background) / cell


def fit_fluorescence(
    views: Sequence[Resampled],
    owners: np.ndarray,
    clicks_xy: np.ndarray,
    rings: np.ndarray,
    radii_px: np.ndarray,
) -> tuple[Fluorescence, np.ndarray]:
    """Return the scaling under which the median cell is about 1, and `rings` scaled by it.

    The spread sets the contrast as far as it can, since no other cell affects it. Only where the
    signal-to-noise ratio is very high, or varies widely, does the nearby peak take over.
    """
    background, spread, noise, peak = statistics = _sample_statistics(views, owners, clicks_xy)
    rings = rings - background[:, None, None]
    is_inside = np.maximum(0.7 * radii_px, RING_RADII_PX[0])[:, None] >= RING_RADII_PX
    heights = rings.mean(axis=2).mean(axis=1, where=is_inside[..., None])
    spread_ratio, spread_dispersion = _summarise_ratios(heights, spread)
    is_unreliable = spread_dispersion > _MAX_DISPERSION_RATIO * _summarise_ratios(heights, peak)[1]
    spread_ratio = spread_ratio.clip(
        _SPREAD_RATIO_RANGE[0], np.where(is_unreliable, _FLOOR_SPREAD_RATIO, _SPREAD_RATIO_RANGE[1])
    )
    noise_ratio = _NOISE_RATIO_FRACTION * _summarise_ratios(heights, noise)[0]
    noise_ratio = noise_ratio.clip(*_NOISE_RATIO_RANGE)
    is_absent = np.median(heights - _SPREAD_RATIO_RANGE[0] * spread, axis=0) < 0
    resolvable = np.array([get_resolvable_contrast(view.image.dtype) for view in views])
    spread_per_noise = _summarise_ratios(spread, noise)[0].clip(*_SPREAD_PER_NOISE_RANGE)
    ratios = [tuple(values.tolist()) for values in (spread_ratio, noise_ratio, spread_per_noise)]
    unbounded = Fluorescence(ratios[0], ratios[1], (0.0,), ratios[2])
    as_planes = LocalStatistics(*(values.T[..., None] for values in statistics))
    floor = unbounded.compute_contrast(as_planes, np.dtype(float))[..., 0].T
    floor = floor.clip(min=resolvable[owners, None])
    contrasts = np.maximum(floor, np.multiply.outer(_PEAK_FRACTIONS, peak))
    is_too_high = np.median(heights / contrasts, axis=1) > _MAX_MEDIAN_HEIGHT
    # A channel in which the clicked cells do not show is scaled by its own objects.
    indices = np.where(is_absent, -1, is_too_high[:-1].sum(axis=0))
    peak_fraction = _PEAK_FRACTIONS[indices]
    lowest_fraction, lowest_level = np.percentile(
        [floor / background.clip(min=1e-12), floor], _FLOOR_PERCENTILE, axis=1
    )
    scaling = replace(
        unbounded,
        peak_fraction=tuple(peak_fraction.tolist()),
        floor_fraction=tuple((_FLOOR_MARGIN * lowest_fraction).tolist()),
        floor_level=tuple((_FLOOR_MARGIN * lowest_level).tolist()),
        stored_dtype=views[0].image.dtype.name,
    )
    return scaling, rings / np.maximum(floor, peak * peak_fraction)[:, None, None]


def _summarise_ratios(heights: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, per channel, the median height in `units`, and its 85th over its 15th percentile."""
    low, median, high = np.percentile(heights / np.maximum(units, 1e-12), (15, 50, 85), axis=0)
    return median, high / np.maximum(low, 1e-12)


def _sample_statistics(
    views: Sequence[Resampled], owners: np.ndarray, clicks_xy: np.ndarray
) -> LocalStatistics:
    """Return the statistics of each click's patch, as (clicks, channels) arrays."""
    values = np.empty((4, len(owners), views[0].channels))
    for view, rows, pixels_xy in _group_clicks(views, owners, clicks_xy):
        patches_xy = pixels_xy // PATCH_PX
        grid = _get_bounding_box(patches_xy)
        x, y = (patches_xy - grid[:2]).T
        statistics = np.array(compute_local_statistics(view, grid))
        values[:, rows] = statistics[:, :, y, x].transpose(0, 2, 1)
    return LocalStatistics(*values)


def _group_clicks(
    views: Sequence[Resampled], owners: np.ndarray, clicks_xy: np.ndarray
) -> Iterator[tuple[Resampled, np.ndarray, np.ndarray]]:
    """Yield the view, the rows and the working pixels of each group of neighbouring clicks."""
    downsamples = np.array([view.downsample for view in views])[owners, None]
    last_xy = np.array([view.box[2:] for view in views])[owners] - 1
    pixels_xy = np.minimum(clicks_xy / downsamples, last_xy).astype(int)
    keys = np.column_stack([owners, pixels_xy // _GROUP_PX])
    for key in np.unique(keys, axis=0):
        rows = np.flatnonzero((keys == key).all(axis=1))
        yield views[key[0]], rows, pixels_xy[rows]


def _get_bounding_box(indices_xy: np.ndarray) -> Box:
    return Box(*indices_xy.min(axis=0).tolist(), *(indices_xy.max(axis=0) + 1).tolist())
