"""Teaching the IoU filter on regions that the networks did not learn from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from somapoint.cells.outlines import trace_outlines
from somapoint.labels.rings import stain_of
from somapoint.labels.sample import Sample, label_moments
from somapoint.labels.scoring import match_clicks
from somapoint.methods.ensemble.candidates import Candidates, find_candidates
from somapoint.methods.ensemble.features import features_of
from somapoint.methods.ensemble.iou_filter import MIN_IOU, SPLIT_RULES, IouFilter, choose
from somapoint.metrics.scores import Scores
from somapoint.metrics.segmentation import Overlaps
from somapoint.training.plan import Plan

_FOLDS = 4


@dataclass(frozen=True)
class _Examples:
    """The candidates of one region, with a row for each."""

    found: Candidates
    features: np.ndarray
    true_ious: np.ndarray
    #: Whether the labels can say how good the candidate is.
    judged: np.ndarray
    folds: np.ndarray


def fit_filter(
    maps: Sequence[np.ndarray], held_back: Sequence[Sample], plan: Plan, seed: int
) -> tuple[IouFilter, str, Scores]:
    """The filter, its split rule, and scores from folds that the scoring filters never saw."""
    examples = [
        _examples(own_maps, sample, plan, index if len(held_back) >= _FOLDS else None)
        for index, (own_maps, sample) in enumerate(zip(maps, held_back, strict=True))
    ]
    features, true_ious, judged, folds = (
        np.concatenate([getattr(each, name) for each in examples])
        for name in ("features", "true_ious", "judged", "folds")
    )

    def fitted_on(rows: np.ndarray) -> IouFilter:
        return IouFilter.fit(features[rows & judged], true_ious[rows & judged], seed)

    ious = np.zeros(len(features))
    for fold in range(_FOLDS):
        ious[folds == fold] = fitted_on(folds != fold).predict(features[folds == fold])
    per_region = np.split(ious, np.cumsum([len(each.features) for each in examples])[:-1])

    def scores_with(rule: str) -> Scores:
        matches = []
        for each, own_ious, sample in zip(examples, per_region, held_back, strict=True):
            chosen = choose(each.found, own_ious, rule)
            cells, _ = trace_outlines(chosen.labels, chosen.confidence, chosen.edge_map)
            matches.append(match_clicks(cells.select(cells.confidence >= MIN_IOU), sample))
        return Scores.of(matches)

    scores = {rule: scores_with(rule) for rule in SPLIT_RULES}
    rule = max(scores, key=lambda rule: (scores[rule].det_f1 or 0) - (scores[rule].rce or 0))
    return fitted_on(judged), rule, scores[rule]


def _examples(maps: np.ndarray, sample: Sample, plan: Plan, region: int | None) -> _Examples:
    """Folds go by `region`; if there are too few regions for that, by bands across each."""
    found = find_candidates(maps, plan)
    ious, centroids_xy = [], []
    for labels in (found.wholes, found.parts):
        overlaps = Overlaps.between(sample.labels, labels)
        ious.append(np.zeros(labels.max()))
        np.maximum.at(ious[-1], overlaps.pair_found, overlaps.iou)
        centroids_xy.append(label_moments(labels, labels.max())[1][1:])
    columns, rows = np.concatenate(centroids_xy).astype(int).T
    bands = (columns + rows) // (4 * plan.reach_px)
    return _Examples(
        found,
        features_of(found, stain_of(sample.pixels, plan.stain_weights), plan.radius_px),
        np.concatenate(ious),
        sample.known[rows, columns],
        (bands if region is None else np.full(len(rows), region)) % _FOLDS,
    )
