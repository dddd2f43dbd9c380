"""Validation of the clicks' classes, and the classifier that a trained model gets from them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from somapoint.annotations.model import class_key
from somapoint.errors import InputError
from somapoint.images.scaling import ScaledArray
from somapoint.labels.growing import synthesise_labels
from somapoint.labels.sample import Sample
from somapoint.methods.classifier import Classifier, learnable_classes
from somapoint.methods.model import Model
from somapoint.metrics.confusion import class_pairs, confusion_of
from somapoint.training.task import TrainingTask
from somapoint.workflows.tune import found_in

MIN_CLASS_CLICKS = 5
#: QuPath's intensity classification gives these classes to cells that have none.
_INTENSITY_CLASSES = ("positive", "negative", "1+", "2+", "3+")


def check_class_sizes(click_classes: Iterable[str]) -> None:
    """Raise InputError if a class has too few clicks to be told from the other cells.

    Args:
        click_classes: The class of each training click, or "" if it has none.
    """
    counts = Counter(click_classes)
    unclassified_count = counts.pop("", 0)
    if len(counts) == 1 and counts.total() > unclassified_count:
        return
    # "Neuron: Positive" beside "Neuron: Negative" is a cell of a class that is learned.
    learned = {_get_base_class(name) for name, count in counts.items() if count >= MIN_CLASS_CLICKS}
    rare = [name for name in counts if _get_base_class(name) not in {*learned, ""}]
    if not rare:
        return
    sizes = ", ".join(f'"{name}" has {counts[name]}' for name in rare)
    others = " and classify the other clicks too" if unclassified_count and not learned else ""
    raise InputError(
        "annotations",
        f"a class needs at least {MIN_CLASS_CLICKS} clicks in the training regions, but {sizes}, "
        "so such objects would be counted with the other cells",
        "If they are not cells, give those clicks the class Ignore*, or list the classes that are "
        'cells with --classes (in QuPath, "Classes that are cells"). If they are, correct their '
        f"class, or click more of them{others}",
    )


def describe_merged_classes(click_classes: Iterable[str]) -> list[str]:
    """Return a warning if unclassified clicks outnumber classified ones, or else none."""
    counts = Counter(name if _get_base_class(name) else "" for name in click_classes)
    unclassified_count = counts.pop("", 0)
    if not 0 < counts.total() <= unclassified_count:
        return []
    return [
        f"{unclassified_count:,} clicks have no class, so their cells will not be told from those "
        f"of class {', '.join(counts)}. Classify them, or give clicks that are not cells the class "
        "Ignore*."
    ]


def list_click_classes(samples: Iterable[Sample]) -> list[str]:
    return [name for sample in samples for name in sample.click_classes.tolist()]


def with_classes(model: Model, task: TrainingTask) -> Model:
    """Return `model` with its one class name, or with a classifier and its confusion matrix."""
    samples = [*task.samples, *task.held_back]
    clicked = learnable_classes(samples, 1)
    names = clicked if len(clicked) == 1 else learnable_classes(samples, MIN_CLASS_CLICKS)
    if rare := [name for name in clicked if name not in names]:
        task.progress.note(
            f"Fewer than {MIN_CLASS_CLICKS} clicks have the class {', '.join(rare)}, "
            "so those cells are counted with the others."
        )
    if len(names) < 2:
        has_one_name = set(list_click_classes(samples)) == set(names)
        return replace(model, class_name=names[0] if has_one_name else None)
    task.progress.note(f"Classes: {', '.join(names)}. See --classes.")
    radius_px, pairs = task.plan.radius_px, []
    training, validation = _split_for_classifier(task, names)
    classifier = Classifier.fit(training, names, radius_px, task.recipe.seed)
    for sample in task.progress.track("Scoring the classes", validation):
        cells = found_in(model.segmenter, sample)
        cells = cells.select(cells.confidence >= model.min_confidence)
        cells = classifier.classified(cells, ScaledArray(sample.pixels), radius_px, 1)
        pairs.append(class_pairs(cells, sample.clicks_xy, sample.click_classes))
    held_back = replace(model.held_back, confusion=confusion_of(pairs) if pairs else None)
    return replace(model, classifier=classifier, held_back=held_back)


def _split_for_classifier(
    task: TrainingTask, names: Sequence[str]
) -> tuple[list[Sample], list[Sample]]:
    """Return training and validation samples, with `MIN_CLASS_CLICKS` per class in the first."""
    moved: list[Sample] = []
    validation = []
    for sample in task.held_back:
        learnable = learnable_classes([*task.samples, *moved], MIN_CLASS_CLICKS)
        if np.isin(sample.click_classes, [name for name in names if name not in learnable]).any():
            moved.append(replace(sample))
        else:
            validation.append(sample)
    if unlabelled := [sample for sample in moved if not sample.labels.any()]:
        synthesise_labels(unlabelled, task.plan.stain_weights, task.recipe.seed)
    return [*task.samples, *moved], validation


def _get_base_class(name: str) -> str:
    """Return the key of the class that `name` is derived from, or "" for an intensity class."""
    key = class_key(name).partition(":")[0]
    return "" if key in _INTENSITY_CLASSES else key
