"""Finding pen strokes and unscanned black in brightfield."""

import math
from typing import NamedTuple

import numpy as np

from somapoint.images.filters import filter_max, filter_mean, open_mask
from somapoint.tissue.patch_statistics import PatchStatistics
from somapoint.tissue.reference import TissueReference

_WHITE_RADIUS = 3
#: Natural-log optical density, in the channel that absorbs most, throughout a patch.
_MIN_INK_DENSITY = 0.8
#: The same for ink that may have the colour of the stain. Few sections are this dark.
_MIN_DARK_DENSITY = 1.2
#: How far a channel's fraction of the density must lie outside the range of the training stains.
_MIN_CHROMATICITY_DISTANCE = 0.1
#: Natural-log densities. The true white is higher if the brightest level is saturated or stained.
_WHITE_OFFSETS = (0.0, 0.35, 0.7)
#: Of a window of 5 x 5 patches. A stroke that is two patches wide covers 0.4.
_MIN_INK_FRACTION, _MIN_DARK_FRACTION = 0.35, 0.1
#: Inside a wide stroke no glass is in range, and this fraction of the stored white stands in.
_MIN_EXPOSURE = 0.5
#: Of white. It bounds the density, and a wide area below it is unscanned.
_BLACK_FRACTION = 0.02


class DarkAreas(NamedTuple):
    """Boolean arrays, with a rim. A value depends on the statistics up to nine patches away."""

    #: Ink, and whatever else is dark throughout and next to glass, such as a dark section's edge.
    is_dark: np.ndarray
    #: Dark throughout, in a colour that the training tissue does not have.
    is_ink: np.ndarray
    is_unscanned: np.ndarray


def find_dark_areas(
    statistics: PatchStatistics,
    shows_tissue: np.ndarray,
    reference: TissueReference,
    dtype: np.dtype,
) -> DarkAreas:
    """Return the dark areas. `shows_tissue` is false on bare glass."""
    levels, white = statistics.channel_maximum, estimate_white(statistics)
    if reference.white_level and reference.dtype == dtype.name:
        white = np.maximum(white, _MIN_EXPOSURE * _to_column(reference.white_level))
    is_unscanned = open_mask((levels <= _BLACK_FRACTION * white).all(axis=0), 1)
    is_scanned = ~filter_max(is_unscanned, 1)
    glass = _find_highest_levels(levels * ~shows_tissue)
    is_dark = is_scanned & (levels < math.exp(-_MIN_DARK_DENSITY) * glass).any(axis=0)
    is_ink = is_scanned & (levels < math.exp(-_MIN_INK_DENSITY) * white).any(axis=0)
    if reference.min_chromaticity and _select_strokes(is_ink, _MIN_INK_FRACTION).any():
        is_ink &= _find_foreign_colours(compute_density(levels, white), reference)
    else:
        is_ink[:] = False
    is_ink = _select_strokes(is_ink, _MIN_INK_FRACTION)
    return DarkAreas(is_ink | _select_strokes(is_dark, _MIN_DARK_FRACTION), is_ink, is_unscanned)


def estimate_white(statistics: PatchStatistics) -> np.ndarray:
    """Return the (channels, rows, columns) highest level near each patch."""
    return _find_highest_levels(statistics.channel_maximum)


def compute_density(levels: np.ndarray, white: np.ndarray) -> np.ndarray:
    """Return the natural-log optical density of `levels`, of the same shape as `white`."""
    transmission = np.divide(levels, white, out=np.ones_like(white), where=white > 0)
    return -np.log(transmission.clip(_BLACK_FRACTION, 1))


def compute_chromaticity(density: np.ndarray) -> np.ndarray:
    """Return each channel's fraction of the (channels, ...) density."""
    return density / np.maximum(density.sum(axis=0), 1e-6)


def _find_foreign_colours(density: np.ndarray, reference: TissueReference) -> np.ndarray:
    """Return where the (channels, rows, columns) density has none of the training colours."""
    is_foreign = np.ones(density.shape[1:], bool)
    for offset in _WHITE_OFFSETS:
        chromaticity = compute_chromaticity(density + offset)
        distance = np.maximum(
            _to_column(reference.min_chromaticity) - chromaticity,
            chromaticity - _to_column(reference.max_chromaticity),
        )
        is_foreign &= distance.max(axis=0) > _MIN_CHROMATICITY_DISTANCE
    return is_foreign


def _find_highest_levels(levels: np.ndarray) -> np.ndarray:
    return np.stack([filter_max(plane, _WHITE_RADIUS) for plane in levels])


def _select_strokes(mask: np.ndarray, min_fraction: float) -> np.ndarray:
    """Return the parts of `mask` that are larger than a cell, with the partly covered rim."""
    return filter_max(mask & (filter_mean(mask, 2) > min_fraction), 2)


def _to_column(values: tuple[float, ...]) -> np.ndarray:
    return np.array(values, np.float32)[:, None, None]
