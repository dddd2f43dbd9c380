"""Estimating a total from a few of its squares, drawn at random within strata of density."""

import numpy as np

from somapoint.cells.audited_count import Estimate

MIN_FRAMES = 6
_FRAMES_PER_STRATUM, _MAX_STRATA = 5, 8
_HISTOGRAM_BINS = 40
#: A few frames that agree with the detector do not show that all would. Each stratum's squared
#: errors are therefore topped up by those of an unseen miss: this many, and a share of its cells.
_UNSEEN_ERROR, _UNSEEN_ERROR_SHARE = 0.5, 0.1
#: Squares that only graze a place where the detector fails pass for ordinary ones. So the unseen
#: miss also has this share of the largest error in any frame.
_GRAZING_SHARE = 0.06
#: A structure that the detector mostly misses ranks only slightly above ordinary tissue. With at
#: least this many strata, the highest is limited to this fraction of the squares, so that its
#: frames are likely to hit the structure.
_MIN_STRATA_FOR_TOP_LIMIT, _MAX_TOP_FRACTION = 5, 0.04
#: The rest of such a structure lies in the next lower stratum, whose frames may all miss it. That
#: stratum's unseen miss is therefore at least this fraction of the largest error above it.
SPILLOVER_FRACTION = 0.35


def draw_squares(
    densities: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`count` of the squares in random order, the stratum of each, and each stratum's size.

    Strata hold equal shares of the cumulative root of frequency (Dalenius and Hodges), so a rare
    density gets a small stratum of its own. All have about the same number of frames.
    """
    count = min(count, len(densities))
    strata = int(np.clip(count // _FRAMES_PER_STRATUM, 1, _MAX_STRATA))
    drawn = [len(part) for part in np.array_split(np.arange(count), strata)]
    order = np.lexsort((random.random(len(densities)), densities))
    cuts = _find_stratum_starts(densities[order], drawn)
    top_start = len(order) - max(int(_MAX_TOP_FRACTION * len(order)), drawn[-1])
    if strata >= _MIN_STRATA_FOR_TOP_LIMIT and cuts[-1] < top_start:
        cuts = [*_find_stratum_starts(densities[order[:top_start]], drawn[:-1]), top_start]
    members = np.split(order, cuts[1:])
    squares = [random.choice(m, n, replace=False) for m, n in zip(members, drawn, strict=True)]
    shuffled = random.permutation(count)
    return (
        np.concatenate(squares)[shuffled],
        np.repeat(np.arange(strata), drawn)[shuffled],
        np.array([len(each) for each in members]),
    )


def _find_stratum_starts(sorted_densities: np.ndarray, frame_counts: list[int]) -> list[int]:
    """Return each stratum's first index. No stratum has fewer squares than frames."""
    frequencies = np.histogram(sorted_densities, _HISTOGRAM_BINS)[0]
    roots = np.cumsum(np.repeat(1 / np.sqrt(np.maximum(frequencies, 1)), frequencies))
    starts = [0]
    for stratum in range(1, len(frame_counts)):
        target = np.searchsorted(roots, roots[-1] * stratum / len(frame_counts))
        minimum = starts[-1] + frame_counts[stratum - 1]
        maximum = len(sorted_densities) - sum(frame_counts[stratum:])
        starts.append(int(np.clip(target, minimum, maximum)))
    return starts


def estimate_total(
    clicked: np.ndarray,
    detected: np.ndarray,
    strata: np.ndarray,
    sizes: np.ndarray,
    total: int,
    spillover_fraction: float = SPILLOVER_FRACTION,
) -> Estimate:
    """The detected `total`, plus each stratum's size times its frames' mean shortfall."""
    parts, magnitudes = [], np.abs(clicked - detected)
    for stratum, size in enumerate(sizes):
        own = strata == stratum
        errors, frames = (clicked - detected)[own], int(own.sum())
        unseen = _UNSEEN_ERROR + _UNSEEN_ERROR_SHARE * np.maximum(clicked, detected)[own].mean()
        grazing = max(
            _GRAZING_SHARE * magnitudes.max(),
            spillover_fraction * magnitudes[strata == stratum + 1].max(initial=0),
        )
        freedom = max(frames - 1, 1)
        variance = (
            (np.square(errors - errors.mean()).sum() + unseen + grazing**2) / freedom / frames
        )
        parts.append(Estimate(float(errors.mean()), float(variance), freedom).times(int(size)))
    shortfall = Estimate.sum_of(parts)
    return shortfall._replace(value=total + shortfall.value)


def frames_alone_half_width(clicked: np.ndarray, strata: np.ndarray, sizes: np.ndarray) -> float:
    """For as many plain random frames, from how much the clicks show the squares to vary."""
    weights, freedom = (sizes / np.bincount(strata))[strata], max(len(clicked) - 1, 1)
    spread = np.average(np.square(clicked - np.average(clicked, weights=weights)), weights=weights)
    return Estimate(0, float(spread / freedom), freedom).times(int(sizes.sum())).half_width
