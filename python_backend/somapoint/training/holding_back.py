"""Keeping part of the training regions back, to tune and score on."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from somapoint.labels.sample import Sample
from somapoint.training.samples import Cutout

#: Regions are held back whole if the share comes to about two of them.
_MIN_WHOLE_REGIONS = 1.75
#: A strip with fewer clicks is mostly edge.
_FULL_STRIP_CLICKS = 12


def hold_back(
    cutouts: Sequence[Cutout], share: float, seed: int, prefers_strips: bool = False
) -> tuple[list[Cutout], list[Cutout]]:
    """Cut-outs to train on and to tune on. No pixel teaches in both.

    Of many regions, some are held back whole. Of a few, each may show a tissue that the others do
    not, so each gives up a strip. With `prefers_strips`, so does each of many large ones.
    """
    clicked = [index for index, cutout in enumerate(cutouts) if len(cutout.sample.clicks_xy)]
    usual_clicks = np.median([len(cutouts[index].sample.clicks_xy) for index in clicked])
    in_strips = prefers_strips and share * usual_clicks >= _FULL_STRIP_CLICKS
    if share * len(clicked) >= _MIN_WHOLE_REGIONS and not in_strips:
        count = round(share * len(clicked))
        held = set(np.random.default_rng(seed).choice(clicked, count, replace=False).tolist())
        training = [cutout for index, cutout in enumerate(cutouts) if index not in held]
        return training, [cutouts[index] for index in sorted(held)]
    training, held_back = [], []
    for cutout in cutouts:
        if len(cutout.sample.clicks_xy) < 3:
            training.append(cutout)
            continue
        strip = _strip(cutout.sample, share)
        training.append(replace(cutout, sample=cutout.sample.of_clicks_in(~strip)))
        held_back.append(replace(cutout, sample=cutout.sample.of_clicks_in(strip).trimmed()))
    if not held_back:
        held_back.append(training.pop(clicked[-1]))
    return training, held_back


def _strip(sample: Sample, share: float) -> np.ndarray:
    """The end of the region, along the clicks' longer side, that holds a share of them."""
    axis = int(np.argmax(np.ptp(sample.clicks_xy, axis=0)))
    positions = np.sort(sample.clicks_xy[:, axis].astype(int))
    last_px = positions[math.ceil(share * len(positions)) - 1]
    # Clicks often share a row of pixels, and the cut must pass between two rows that have some.
    rows = np.unique(positions)
    first = min(int(np.searchsorted(rows, last_px)), max(len(rows) - 2, 0))
    return np.indices(sample.region.shape)[1 - axis] <= rows[first : first + 2].mean()
