"""Finding folds: long, sharp-edged bands in which background and cells are both multiplied."""

import numpy as np

from somapoint.images.filters import filter_mean
from somapoint.tissue.bands import Bands, compute_percentiles, crop_grid, find_bands, pad_grid
from somapoint.tissue.patch_statistics import PatchStatistics

#: In patches. It covers the patches that the band's edges cut.
_RIM = 2
#: The mean sum of the scores of the rectangles that cover a patch and its rim.
_MIN_SCORE = 0.02
#: The natural logarithm of the factor between the backgrounds of a fold and of its flanks.
_BRIGHTFIELD_STEP_RANGE = (0.09, 1.2)
_FLUORESCENCE_STEP_RANGE = (np.log(1.65), np.log(3.5))
#: Of the step: the background's interquartile range in the core and in each flank, and the
#: difference between the flanks.
_MAX_VARIATION = 0.45
#: Of the step: the core's 10th percentile less the flanks' 90th. Gaps between the cells of a
#: packed layer keep it low. A core of one patch has fewer samples, and must show more.
_MIN_GAP, _MIN_NARROW_GAP = 0.5, 0.6
#: In brightfield, tissue with almost no structure absorbs too little to darken a fold much.
_MAX_STEP_PER_STRUCTURE = 5
#: The neuropil of a fold is much paler than the cells that stand out from it.
_MAX_STEP_PER_CELL = 0.52
#: In fluorescence, textures are compared at this percentile, which is of patches without a cell.
_QUIET_PERCENTILE = 20
#: The core's energy over the flanks', in bins of 2 px.
_MIN_FINE_GAIN = 1.45
#: The same ratio for the squared content, over that. Added layers of tissue raise both alike,
#: whereas packed cells raise the content far more.
_MAX_RELATIVE_GAIN = 1.7
_MIN_FLANK_TISSUE = 0.8
#: The cells' signal in the core, over that in the flanks. Two or three layers overlap in a fold,
#: whereas a packed layer has many times the cells of its flanks, or no gaps between them.
_CONTENT_RATIO_RANGE = (1.15, 4.0)


def find_folds(
    statistics: PatchStatistics, shows_tissue: np.ndarray, is_brightfield: bool
) -> np.ndarray:
    """Return a boolean per patch, with a rim. It depends on patches up to 17 away."""
    if is_brightfield:
        background = -_compute_log(statistics.maximum)
        content = -_compute_log(statistics.mean) - background
    else:
        background, content = _compute_log(statistics.minimum), statistics.mean - statistics.minimum
    step_range = _BRIGHTFIELD_STEP_RANGE if is_brightfield else _FLUORESCENCE_STEP_RANGE
    background, content, shows_tissue = map(pad_grid, (background, content, shows_tissue))
    votes = np.zeros_like(background)
    for candidates in find_bands(background, step_range[0]):
        is_plateau, step = _verify_backgrounds(
            background.take(candidates.core), background.take(candidates.flanks), step_range
        )
        flank_tissue = shows_tissue.take(candidates.flanks).mean(axis=(2, 3))
        is_plateau &= flank_tissue.min(axis=1) > _MIN_FLANK_TISSUE
        if not is_plateau.any():
            continue
        bands = candidates.select(is_plateau)
        if is_brightfield:
            scores = _score_densities(bands, content, step[is_plateau])
        else:
            scores = _score_textures(bands, content, pad_grid(statistics.energy[2]))
        # With the wrong content, a rectangle can only count against a fold.
        scores = scores.clip(-1, _verify_contents(bands, content))
        # Many rectangles cover each patch. One alone may pass by chance, but their sum does not.
        np.add.at(votes.ravel(), bands.core, scores[:, None, None])
    return crop_grid(filter_mean(votes, _RIM) > _MIN_SCORE)


def _compute_log(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, np.finfo(np.float32).tiny))


def _verify_backgrounds(
    core: np.ndarray, flanks: np.ndarray, step_range: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return, per rectangle, whether the background is a plateau, and the plateau's height.

    Args:
        core: Array of shape (rectangles, across, along).
        flanks: Array of shape (rectangles, 2, across, along).
    """
    core_levels = compute_percentiles(core, 2, (10, 25, 50, 75))
    flank_levels = compute_percentiles(flanks, 2, (25, 50, 75))
    step = core_levels[2] - flank_levels[1].max(axis=1)
    variations = (
        core_levels[3] - core_levels[1],
        (flank_levels[2] - flank_levels[0]).max(axis=1),
        np.ptp(flank_levels[1], axis=1),
    )
    gap = core_levels[0] - compute_percentiles(flanks, 3, (90,))[0]
    min_gap = _MIN_NARROW_GAP if core.shape[1] == 1 else _MIN_GAP
    is_plateau = (np.max(variations, axis=0) < _MAX_VARIATION * step) & (gap > min_gap * step)
    return is_plateau & (step > step_range[0]) & (step < step_range[1]), step


def _verify_contents(bands: Bands, content: np.ndarray) -> np.ndarray:
    """Return, per rectangle, whether the core has the cells of two or three layers."""
    core = content.take(bands.core).mean(axis=(1, 2))
    flanks = content.take(bands.flanks).mean(axis=(1, 2, 3))
    return (core > _CONTENT_RATIO_RANGE[0] * flanks) & (core < _CONTENT_RATIO_RANGE[1] * flanks)


def _score_densities(bands: Bands, content: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Return a log ratio per rectangle: positive if the step is of neuropil, not of cells."""
    core_cells = bands.compute_percentiles(content, 90)[0]
    flank_structure = bands.compute_percentiles(content, 50)[1]
    max_step = np.minimum(
        _MAX_STEP_PER_CELL * core_cells, _MAX_STEP_PER_STRUCTURE * flank_structure
    )
    return _compute_log(max_step / step)


def _score_textures(bands: Bands, content: np.ndarray, fine_energy: np.ndarray) -> np.ndarray:
    """Return a log ratio per rectangle: positive if the core has the flanks' texture, amplified."""
    content_gain, fine_gain = (
        np.subtract(*map(_compute_log, bands.compute_percentiles(values, _QUIET_PERCENTILE)))
        for values in (content, fine_energy)
    )
    return np.minimum(
        fine_gain - np.log(_MIN_FINE_GAIN),
        np.log(_MAX_RELATIVE_GAIN) - (2 * content_gain - fine_gain),
    )
