"""The appearance that a model stores for its warning."""

from collections.abc import Sequence
from dataclasses import replace

from somapoint.images.scaling import Fluorescence
from somapoint.labels.sample import Sample
from somapoint.methods.model import Model
from somapoint.progress import Progress
from somapoint.training.looks import Looks
from somapoint.workflows.tune import found_in


def with_appearance(model: Model, samples: Sequence[Sample], progress: Progress) -> Model:
    """Return `model` with the appearance of the cells that it detects in `samples`."""
    detections = []
    for sample in progress.track("Measuring the cells' appearance", samples):
        cells = found_in(model.segmenter, sample)
        detections.append(cells.select(cells.confidence >= model.min_confidence))
    weights = model.plan.stain_weights if isinstance(model.plan.scaling, Fluorescence) else ()
    return replace(model, looks=Looks.of(samples, detections, weights))
