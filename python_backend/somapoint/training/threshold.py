"""Choosing the confidence threshold from validation clicks, some of which may be missing."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from somapoint.labels.missed_clicks import estimate_click_probability

THRESHOLDS = np.arange(10, 96) / 100
#: The best F1 leaves out uncertain cells and counts a few percent low, so this much is given up.
_MIN_F1_TOLERANCE = 0.01
#: The prior: a fraction of the clicked cells' median confidence, and its standard deviation.
_PRIOR_FRACTION, _PRIOR_STD = 0.6, 0.07


class ValidationDetections(NamedTuple):
    """A row for each detection, down to the lowest threshold."""

    confidence: np.ndarray
    #: Whether it outlines exactly one click.
    is_true: np.ndarray
    #: Whether no click is near it, so that it may be a cell that the user missed.
    is_unclicked: np.ndarray


def estimate_f1_noise(click_count: int) -> float:
    """Return the smallest difference in F1 that is more than chance."""
    return 0.15 / max(click_count, 1) ** 0.5


def select_threshold(detections: ValidationDetections, click_count: int) -> float:
    """Return the likeliest threshold for a true count, among those with about the best F1."""
    confidence, is_true, is_unclicked = detections
    if not is_true.any():
        return float(np.median(THRESHOLDS))
    probability = estimate_click_probability(confidence[is_true], confidence[is_unclicked])
    is_kept = confidence >= THRESHOLDS[:, None]
    found, matched = (
        gaussian_filter1d(kept.sum(axis=1, dtype=float), 2, mode="nearest")
        for kept in (is_kept, is_kept & is_true)
    )
    # Only this fraction of the detections could have been matched with a click.
    found *= probability
    f1 = 2 * matched / (found + click_count)
    # False positives and false negatives are counts, each with a variance equal to its mean.
    count_variance = 1 + (1 - min(f1.max(), 1)) * 2 * click_count
    prior = _PRIOR_FRACTION * np.median(confidence[is_true])
    cost = (found - click_count) ** 2 / count_variance + ((THRESHOLDS - prior) / _PRIOR_STD) ** 2
    tolerance = max(2 * estimate_f1_noise(click_count), _MIN_F1_TOLERANCE)
    return float(THRESHOLDS[np.where(f1 >= f1.max() - tolerance, cost, np.inf).argmin()])
