"""Scores on the held-back regions that an earlier model was not trained on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from shapely.affinity import affine_transform

from somapoint.cells.raster import paint_area
from somapoint.labels.scoring import match_clicks
from somapoint.methods.model import Model
from somapoint.metrics.scores import Scores
from somapoint.progress import Progress
from somapoint.training.samples import Cutout
from somapoint.workflows.tune import found_in


class ModelComparison(NamedTuple):
    """Two models' scores on the same regions, on which neither was trained."""

    new_scores: Scores
    earlier_scores: Scores


def exclude_training_areas(held_back: Sequence[Cutout], model: Model) -> list[Cutout]:
    """Return the parts of `held_back` outside the training regions of `model` that have clicks.

    The cut-outs' images must be open.
    """
    unseen = []
    for cutout in held_back:
        area, sample = model.taught_in(cutout.marked.image), cutout.sample
        if area.intersection(cutout.region.geometry).area > 0:
            offset_x, offset_y, scale = -sample.box.left, -sample.box.top, 1 / cutout.downsample
            area = affine_transform(area, (scale, 0, 0, scale, offset_x, offset_y))
            sample = sample.of_clicks_in(~paint_area(area, sample.box.shape))
        if len(sample.clicks_xy):
            unseen.append(replace(cutout, sample=sample))
    return unseen


def score_held_back_subset(model: Model, subset: Sequence[Cutout]) -> Scores | None:
    """Return the scores of a new model on `subset` of its held-back regions.

    Returns None if `subset` is empty, or if the method fits a filter on the held-back regions, so
    that only its cross-validated scores on all of them are valid.
    """
    if sum(len(cutout.sample.clicks_xy) for cutout in subset) == model.held_back.true_count:
        return model.held_back
    if not subset or model.needs.held_back_labels:
        return None
    matches = []
    for cutout in subset:
        cells = found_in(model.segmenter, cutout.sample)
        cells = cells.select(cells.confidence >= model.min_confidence)
        matches.append(match_clicks(cells, cutout.sample))
    return Scores.of(matches)


def with_unseen_scores(model: Model, unseen: Sequence[Cutout], progress: Progress) -> Model:
    """Return `model` with held-back scores that omit its starting model's training regions."""
    scores = score_held_back_subset(model, unseen)
    if scores is None:
        progress.note(
            "There are no held-back scores, because the model of --from was trained on held-back "
            "regions. Score the new model on other regions with `somapoint evaluate`."
        )
    # The classifier is trained from scratch, so its confusion matrix remains valid.
    scores = replace(scores or Scores.of([]), confusion=model.held_back.confusion)
    return replace(model, held_back=scores)
