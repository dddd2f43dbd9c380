"""From the patches that show tissue to the tissue mask."""

import numpy as np

from somapoint.images.filters import filter_masked_mean, filter_max, filter_min, open_mask
from somapoint.tissue.evidence import Evidence
from somapoint.tissue.ink import DarkAreas
from somapoint.tissue.patch_statistics import PatchStatistics

#: In patches. A gap between seeds is glass if a window of this radius fits into it. Nuclei on a
#: black background can lie further apart than anything in a brightfield section.
_BRIGHTFIELD_GAP_RADIUS, _FLUORESCENCE_GAP_RADIUS = 4, 6
#: The level of glass, over that of continuous tissue nearby.
_MIN_BRIGHTFIELD_GLASS_RATIO, _MAX_FLUORESCENCE_GLASS_RATIO = 1.02, 0.6
_MAX_LEVEL = np.finfo(np.float32).max
_DARK_TISSUE_RADIUS = 6
_TISSUE_LEVEL_RADIUS, _EDGE_STEPS = 4, 2


def compute_brightfield_mask(
    statistics: PatchStatistics, evidence: Evidence, dark: DarkAreas
) -> np.ndarray:
    """Return a boolean per patch. A dark area is tissue only near other tissue."""
    evidence = Evidence(*(mask & ~dark.is_dark for mask in evidence))
    is_near_tissue = filter_max(filter_min(evidence.is_seed, 1), _DARK_TISSUE_RADIUS)
    is_glass = _find_glass(statistics, evidence, is_brightfield=True)
    is_bare = (is_glass & ~dark.is_dark) | dark.is_unscanned
    is_glass |= _extend_glass(statistics, evidence, is_bare, is_brightfield=True)
    return (~is_glass | (dark.is_dark & is_near_tissue)) & ~dark.is_unscanned


def compute_fluorescence_mask(statistics: PatchStatistics, evidence: Evidence) -> np.ndarray:
    """Return a boolean per patch."""
    is_glass = _find_glass(statistics, evidence, is_brightfield=False)
    return ~_extend_glass(statistics, evidence, is_glass, is_brightfield=False)


def _find_glass(
    statistics: PatchStatistics, evidence: Evidence, is_brightfield: bool
) -> np.ndarray:
    """Return the gaps between seeds that are glass, from evidence up to twice the gap radius."""
    is_empty = ~evidence.is_seed
    if not is_empty.any() or is_empty.all():
        return is_empty
    radius = _BRIGHTFIELD_GAP_RADIUS if is_brightfield else _FLUORESCENCE_GAP_RADIUS
    is_glass = open_mask(is_empty, radius) | filter_min(is_empty, 2 * radius)
    return is_glass | _find_narrow_glass(statistics, evidence, is_brightfield, 2 * radius)


def _find_narrow_glass(
    statistics: PatchStatistics, evidence: Evidence, is_brightfield: bool, radius: int
) -> np.ndarray:
    """Return the holes and thin margins whose level is unlike all continuous tissue nearby."""
    if is_brightfield:
        palest = filter_max(statistics.mean * evidence.is_continuous, radius - 2)
        is_unlike = (statistics.mean > _MIN_BRIGHTFIELD_GLASS_RATIO * palest) & (palest > 0)
    else:
        levels = np.where(evidence.is_continuous, statistics.mean, _MAX_LEVEL)
        darkest = filter_min(levels, radius - 2)
        is_unlike = (statistics.mean < _MAX_FLUORESCENCE_GLASS_RATIO * darkest) & (
            darkest < _MAX_LEVEL
        )
    return filter_max(filter_min(is_unlike & ~evidence.is_seed, 1), 1)


def _extend_glass(
    statistics: PatchStatistics, evidence: Evidence, is_glass: np.ndarray, is_brightfield: bool
) -> np.ndarray:
    """Return `is_glass` with the patches by its edge of which the tissue covers less than half."""
    if not is_glass.any():
        return is_glass
    background = statistics.maximum if is_brightfield else statistics.minimum
    levels = (background + statistics.mean) / 2
    tissue_level = filter_masked_mean(levels, evidence.is_continuous, _TISSUE_LEVEL_RADIUS)
    tissue_distance = np.abs(statistics.mean - tissue_level)
    for _ in range(_EDGE_STEPS):
        glass_level = filter_masked_mean(statistics.mean, is_glass, 1)
        is_glass = is_glass | (np.abs(statistics.mean - glass_level) < tissue_distance)
    return is_glass
