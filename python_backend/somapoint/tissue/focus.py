"""Finding out-of-focus areas by the width of the edges in them."""

import numpy as np

from somapoint.images.filters import filter_masked_mean, filter_max, filter_mean
from somapoint.tissue.patch_statistics import PatchStatistics

_WINDOW_RADIUS = 2
#: By fine bin size: how much the energy ratio rises per px² of a Gaussian blur's variance.
_RATIO_PER_PX2 = {2: 130.0, 4: 2.0}
#: Of the noise estimate. The rest stays in the energies, so that its error cannot look like blur.
_SUBTRACTED_NOISE = 0.85
#: Coarse energy over noise. Below it, a window says nothing about the focus.
_MIN_SIGNAL_RATIO = 8
#: The standard deviation of the added blur from which cells are lost.
_MAX_BLUR_RADII, _MIN_MAX_BLUR_PX = 0.23, 1.8
#: By fine bin size. The coarser measure varies more with the cells' size.
_TOLERANCE_FACTORS = (1.0, 1.5)
#: The variance that optics, sampling and interpolation give an edge, in the image's own px².
_SAMPLING_VARIANCE_PX2 = 0.5
#: An area extends through windows with at least this fraction of the tolerated blur variance.
_MIN_SOFT_FRACTION = 0.12
_GROWTH_STEPS = 8
#: The fraction of blurred patches, less that of sharp ones, in a window of this radius.
_MIN_VOTE, _VOTE_RADIUS = 0.4, 3
#: Of the tolerated blur variance. It bounds the weight of a single patch.
_MAX_EXCESS = 2


def measure_edge_variance(statistics: PatchStatistics) -> np.ndarray:
    """Return (2, rows, columns) squared edge widths in px², or NaN where there is only noise.

    Blur lowers the energy in bins of 2 and 4 px more than that in bins of 8 px. The first measure
    is the more specific; the second still works in noisy images.
    """
    noise = filter_mean(statistics.energy[1], _WINDOW_RADIUS)
    coarse = filter_mean(statistics.energy[8], _WINDOW_RADIUS)
    coarse[coarse <= _MIN_SIGNAL_RATIO * noise] = np.nan
    variances = []
    for bin_px, ratio_per_px2 in _RATIO_PER_PX2.items():
        fine = filter_mean(statistics.energy[bin_px], _WINDOW_RADIUS)
        signal = np.maximum(fine - _SUBTRACTED_NOISE * noise, (1 - _SUBTRACTED_NOISE) * fine)
        with np.errstate(divide="ignore", invalid="ignore"):
            variances.append(coarse / signal / ratio_per_px2)
    return np.stack(variances)


def find_out_of_focus(
    statistics: PatchStatistics,
    is_seed: np.ndarray,
    reference_variance_px2: tuple[float, float],
    radius_px: float,
    downsample: float,
) -> np.ndarray:
    """Return a boolean per patch, with a rim. It depends on patches up to 18 away.

    Args:
        is_seed: The patches that show tissue.
        radius_px: The median radius of the model's cells.
        downsample: The size of a working pixel in the image's pixels.
    """
    tolerance_px2 = max(_MAX_BLUR_RADII * radius_px, _MIN_MAX_BLUR_PX) ** 2
    sampling_px2 = _SAMPLING_VARIANCE_PX2 * max(downsample**-2 - 1, 0)
    excess = np.maximum(
        *(
            (variance_px2 - expected_px2 - sampling_px2) / (factor * tolerance_px2)
            for variance_px2, expected_px2, factor in zip(
                measure_edge_variance(statistics),
                reference_variance_px2,
                _TOLERANCE_FACTORS,
                strict=True,
            )
        )
    )
    is_blurred, is_sharp = is_seed & (excess > 1), excess < _MIN_SOFT_FRACTION
    if not is_blurred.any():
        return is_blurred
    # One soft object or edge in sharp tissue must not start an area.
    votes = is_blurred.astype(np.float32) - (is_sharp & is_seed)
    area = is_blurred & (filter_mean(votes, _VOTE_RADIUS) > _MIN_VOTE)
    bounded = np.nan_to_num(excess).clip(max=_MAX_EXCESS)
    area &= filter_masked_mean(bounded, is_seed & ~np.isnan(excess), _VOTE_RADIUS + 1) > 1
    for _ in range(_GROWTH_STEPS):
        area |= filter_max(area, 1) & ~is_sharp
    # A window counts as sharp as soon as it reaches any sharp tissue.
    return filter_max(area, _WINDOW_RADIUS)
