"""Telling cells that the user missed from objects that were left unclicked on purpose.

Nearly all of a model's most confident detections are cells, so the unclicked fraction of those
estimates how many cells were missed. Glia and lipofuscin score lower, as most are never clicked.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from somapoint.images.filters import filter_max
from somapoint.labels.sample import Sample

#: Of the clicked cells' median confidence. Training has lowered a missed cell's a little.
_CONFIDENT_FRACTION = 0.95
#: With more unclicked detections than this allows, they are a kind of object and no oversight.
_MIN_CLICK_PROBABILITY = 0.75
#: Some other objects outscore the faintest missed cells, so more than those are ignored.
_IGNORED_PER_MISSED = 1.5
_MARGIN_RADII = 0.4


class Candidates(NamedTuple):
    """A partly trained network's detections in one sample."""

    labels: np.ndarray
    #: Row `i` describes label `i + 1`.
    confidence: np.ndarray
    anchors_xy: np.ndarray


def estimate_click_probability(
    clicked_confidence: np.ndarray, unclicked_confidence: np.ndarray
) -> float:
    """Return the fraction of the cells that were clicked, from the confidence of detections."""
    if not len(clicked_confidence):
        return 1.0
    limit = _CONFIDENT_FRACTION * np.median(clicked_confidence)
    clicked, unclicked = ((c >= limit).sum() for c in (clicked_confidence, unclicked_confidence))
    return max(float(clicked / (clicked + unclicked)), _MIN_CLICK_PROBABILITY)


def ignore_missed_cells(samples: Sequence[Sample], candidates: Sequence[Candidates]) -> None:
    """Set each sample's `ignored` to its part of the most confident unclicked detections."""
    pairs = list(zip(samples, candidates, strict=True))
    clicked, unclicked = zip(*(_split_by_click(*pair) for pair in pairs), strict=True)
    clicked_confidence, unclicked_confidence = (
        np.concatenate([each.confidence[rows] for each, rows in zip(candidates, kind, strict=True)])
        for kind in (clicked, unclicked)
    )
    probability = estimate_click_probability(clicked_confidence, unclicked_confidence)
    ignored_count = round(_IGNORED_PER_MISSED * len(clicked_confidence) * (1 / probability - 1))
    min_confidence = np.sort(unclicked_confidence)[::-1][:ignored_count].min(initial=np.inf)
    for (sample, own), is_unclicked in zip(pairs, unclicked, strict=True):
        is_missed = np.append(False, is_unclicked & (own.confidence >= min_confidence))
        sample.ignored = filter_max(is_missed[own.labels], round(_MARGIN_RADII * sample.radius_px))


def _split_by_click(sample: Sample, candidates: Candidates) -> tuple[np.ndarray, np.ndarray]:
    """Return which candidates are clicked cells, and which may be cells that were missed."""
    last_xy = np.array(sample.labels.shape[::-1]) - 1
    columns, rows = np.clip(candidates.anchors_xy, 0, last_xy).T
    is_counted = sample.certain[rows, columns] & (candidates.confidence > 0)
    is_clicked = sample.labels[rows, columns] > 0
    is_rejected = sample.is_confirmed_background(candidates.anchors_xy)
    return is_counted & is_clicked, is_counted & ~is_clicked & ~is_rejected
