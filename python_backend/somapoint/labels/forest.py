"""A random forest that tells cells from background, taught by the clicks alone."""

from collections.abc import Sequence
from itertools import repeat

import cv2
import numpy as np
from joblib import Parallel, delayed
from sklearn.ensemble import RandomForestClassifier

from somapoint.labels.rings import stain_of
from somapoint.labels.sample import Sample

TREES = 100
#: The paper's 5 px seed, on somata of about 25 px radius, would hold little but nucleus.
SEED_RADII = 0.4
_PIXELS_PER_CLASS = 8000
_FEATURE_LEVELS = (24, 24, 48, 48)


def forest_masks(
    samples: Sequence[Sample], stain_weights: tuple[float, ...], seed: int
) -> list[np.ndarray]:
    """For each sample, the pixels that look like its clicked cells."""
    threads = Parallel(n_jobs=-1, prefer="threads")
    evidence = threads(map(delayed(_evidence), samples))
    codes = threads(map(delayed(_feature_codes), samples, evidence, repeat(stain_weights)))
    random = np.random.default_rng(seed)
    clicks = sum(len(sample.clicks_xy) for sample in samples)
    examples: tuple[list[np.ndarray], ...] = ([], [])
    for sample, code, masks in zip(samples, codes, evidence, strict=True):
        share = 1 + _PIXELS_PER_CLASS * len(sample.clicks_xy) // clicks
        for chosen, mask in zip(examples, masks, strict=True):
            chosen.append(random.choice(code[mask], share if mask.any() else 0))
    background, cell = (np.concatenate(chosen) for chosen in examples)
    forest = RandomForestClassifier(
        TREES, min_samples_leaf=10, max_samples=0.5, n_jobs=-1, random_state=seed % 2**32
    )
    forest.fit(
        _features(np.concatenate([background, cell])),
        np.repeat([False, True], [len(background), len(cell)]),
    )
    # Each distinct colour is classified once, which is far quicker than each pixel.
    is_cell = np.zeros(np.prod(_FEATURE_LEVELS), bool)
    for code in codes:
        is_cell[code] = True
    forest.set_params(n_jobs=1)  # Threads would add up the trees' votes in varying order.
    is_cell[is_cell] = forest.predict(_features(np.flatnonzero(is_cell)))
    return [is_cell[code] for code in codes]


def _evidence(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Likely background, just outside the cells; and likely cell, round the clicks.

    Background from further away would be easier to tell, and would make the cells too large.
    """
    _, radii = sample.nearest_click()
    return (radii > 1.25) & (radii < 1.6) & sample.certain, radii <= 0.7


def _feature_codes(
    sample: Sample, evidence: tuple[np.ndarray, np.ndarray], stain_weights: tuple[float, ...]
) -> np.ndarray:
    """Hue, saturation, value and local intensity, quantised into one number per pixel."""
    # Of more than three channels, those that say most about the cells stand in for colours.
    strongest = np.argsort(np.abs(stain_weights))[::-1][:3]
    colours = np.stack([sample.pixels[c] for c in np.resize(np.sort(strongest), 3)], axis=-1)
    hsv = cv2.cvtColor(np.clip((colours + 0.5) / 3, 0, 1), cv2.COLOR_RGB2HSV)
    local = cv2.GaussianBlur(stain_of(sample.pixels, stain_weights), (0, 0), sample.radius_px / 6)
    # Measured between this region's own background and cells, as staining varies.
    background, cell = (
        local[mask].mean() if mask.any() else level for level, mask in enumerate(evidence)
    )
    local = (local - background) / max(cell - background, 0.1)
    features = (hsv[..., 0] / 360, hsv[..., 1], hsv[..., 2], (local + 0.5) / 3)
    code = np.zeros(local.shape, np.int32)
    for feature, levels in zip(features, _FEATURE_LEVELS, strict=True):
        code = code * levels + np.clip(feature * levels, 0, levels - 1).astype(np.int32)
    return code


def _features(codes: np.ndarray) -> np.ndarray:
    return np.stack(np.unravel_index(codes, _FEATURE_LEVELS), axis=1)
