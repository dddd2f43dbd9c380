"""From clicks to labels, and from labels to a model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import shapely

from somapoint.errors import InputError
from somapoint.files import PathLike
from somapoint.labels.growing import synthesise_labels
from somapoint.labels.sample import Sample
from somapoint.methods.interface import Tuned
from somapoint.methods.model import Model, as_model
from somapoint.methods.registry import method_named
from somapoint.progress import SILENT, Progress
from somapoint.tissue.fitting import ClickedRegion, fit_tissue_reference
from somapoint.training.holding_back import hold_back
from somapoint.training.plan import Plan
from somapoint.training.recipe import Recipe
from somapoint.training.samples import Cutout
from somapoint.training.task import TrainingTask
from somapoint.training.training_areas import create_area_key
from somapoint.workflows.appearance import with_appearance
from somapoint.workflows.classifying import check_class_sizes, list_click_classes, with_classes
from somapoint.workflows.training_data import (
    AnnotationSources,
    Images,
    TrainingData,
    TrainingInput,
    open_training_data,
)
from somapoint.workflows.tune import score_other_model, tune
from somapoint.workflows.unseen_scores import (
    ModelComparison,
    exclude_training_areas,
    score_held_back_subset,
    with_unseen_scores,
)


def train(
    images: Images,
    annotations: AnnotationSources = None,
    *,
    regions: AnnotationSources = None,
    classes: Sequence[str] | None = None,
    masks: Images | None = None,
    method: str | None = None,
    effort: str = "standard",
    seed: int = 0,
    synthesis: str = "refined",
    start_from: Model | PathLike | None = None,
    members: Sequence[str] = (),
    from_scratch: Sequence[str] = (),
    encoder_weights: PathLike | None = None,
    pixel_size_um: float | Sequence[float | None] | None = None,
    channels: Sequence[str] | None = None,
    scene: int = 0,
    z: int | None = None,
    t: int | None = None,
    progress: Progress = SILENT,
) -> Model:
    """Learn to outline cells from one click on each.

    Args:
        images: A file, a folder, a (height, width[, channels]) array, or a list of them.
        annotations: A file, or a folder of files named after the images; or, for each image, an
            (n, 2) array of x and y or an `Annotations`. By default, the files beside the images.
        regions: The areas in which every cell is clicked, if `annotations` do not hold them.
        classes: The classes of clicks that are cells. By default, all. Several are told apart.
        masks: Label images to learn from in place of clicks.
        method: "fast", "ensemble", "yolo-unet", "unet", "kaggle2018", "mask-rcnn" or
            "yen-watershed". By default, "fast" or that of `start_from`.
        effort: "quick", "standard" or "thorough".
        seed: The same seed gives the same model on the same machine.
        synthesis: "forest" keeps the paper's labels; "refined" lets a network redraw them.
        start_from: A model, or its file, whose weights training continues from.
        members: The ensemble's networks. By default, all eight or those of `start_from`.
        from_scratch: The networks that start without ImageNet weights, or ["all"].
        encoder_weights: A folder of `<encoder>.safetensors` files to use in place of downloads.
        pixel_size_um: For all images or for each, in place of what their files say.
        channels: Those to learn from, by name or by number from 1. By default, all.
        scene: The scene that the clicks are in, counted from 0.
        z, t: The plane of clicks whose file names none, counted from 0.

    Raises:
        InputError: Before training starts, if the input is at fault.
    """
    given = TrainingInput(
        images, annotations, regions, classes, masks, pixel_size_um, channels, scene, z, t
    )
    start = None if start_from is None else as_model(start_from)
    method = method or (start.method if start else "fast")
    folder = None if encoder_weights is None else Path(encoder_weights)
    recipe = Recipe(method, effort, seed, synthesis, members, from_scratch, folder)
    return train_beside(given, recipe, progress, start=start)[0]


def train_beside(
    given: TrainingInput,
    recipe: Recipe,
    progress: Progress,
    *,
    start: Model | None = None,
    earlier: Model | None = None,
) -> tuple[Model, ModelComparison | None]:
    """Return a new model, and its comparison with `earlier` if any held-back region allows one."""
    needs = method_named(recipe.method).NEEDS
    if start and start.method != recipe.method:
        raise InputError(
            "--from",
            f"the model's method is {start.method}, whose weights do not fit {recipe.method}",
            "Leave out --method, or see `somapoint distil`",
        )
    with open_training_data(given, progress) as data:
        if not given.allows_rare_classes:
            check_class_sizes(list_click_classes(cutout.sample for cutout in data.cutouts))
        parts = hold_back(data.cutouts, needs.held_back_share, recipe.seed, needs.prefers_strips)
        tissue_reference = fit_tissue_reference(get_clicked_regions(data))
        taught = _taught(data.cutouts, start.taught if start else {})
        scored = exclude_training_areas(parts[1], start) if start else parts[1]
        compared = exclude_training_areas(scored, earlier) if earlier else []
        earlier_scores = None
        try:
            if earlier and compared:
                earlier_scores = score_other_model(earlier, compared, progress)
        except InputError as error:
            progress.note(f"The earlier model does not fit these images: {error.cause}.")
    training, held_back = ([cutout.sample for cutout in part] for part in parts)
    progress.note(_summary(data.plan, training, held_back))
    if given.masks is None:
        _first_labels(training, data.plan, recipe.seed, progress)
        if needs.held_back_labels:
            _first_labels(held_back, data.plan, recipe.seed, progress)
    weights = start.learned.weights if start else {}
    task = TrainingTask(training, held_back, data.plan, recipe, progress, weights)
    model = with_classes(fit_model(task), task)
    model = replace(model, taught=taught, tissue_reference=tissue_reference)
    comparison = None
    if earlier_scores and (new_scores := score_held_back_subset(model, compared)):
        comparison = ModelComparison(new_scores, earlier_scores)
    return with_unseen_scores(model, scored, progress), comparison


def fit_model(task: TrainingTask) -> Model:
    recipe, method = task.recipe, method_named(task.recipe.method)
    tuned = method.fit(task)
    if not isinstance(tuned, Tuned):
        tuned = tune(method, task.plan, tuned, task.held_back, task.progress)
    model = Model(
        recipe.method,
        task.plan,
        tuned.learned,
        tuned.min_confidence,
        tuned.held_back,
        None,
        recipe.effort,
        recipe.seed,
    )
    return with_appearance(model, [*task.samples, *task.held_back], task.progress)


@contextmanager
def labelled_regions(
    given: TrainingInput, synthesis: str = "refined", seed: int = 0, progress: Progress = SILENT
) -> Iterator[list[Cutout]]:
    """The training regions with their labels: the forest's, or as quick training redraws them."""
    recipe = Recipe(seed=seed, synthesis=synthesis)
    with open_training_data(given, progress) as data:
        samples = [cutout.sample for cutout in data.cutouts]
        _first_labels(samples, data.plan, seed, progress)
        if synthesis == "refined":
            from somapoint.methods.fast.fitting import refine_labels  # It imports PyTorch.

            refine_labels(TrainingTask(samples, [], data.plan, recipe, progress))
        yield data.cutouts


def get_clicked_regions(data: TrainingData) -> Iterator[ClickedRegion]:
    """Yield each training region with its image, which must still be open."""
    for cutout in data.cutouts:
        scaled = data.plan.prepare(cutout.marked.image, cutout.marked.channel_indices)
        yield ClickedRegion(scaled, cutout.sample.box, cutout.sample.clicks_xy)


def _taught(cutouts: Sequence[Cutout], earlier: Mapping[str, str]) -> dict[str, str]:
    areas = defaultdict(list, {key: [shapely.from_wkt(wkt)] for key, wkt in earlier.items()})
    for _, group in groupby(cutouts, lambda cutout: id(cutout.marked)):
        marked = next(group).marked
        area = shapely.union_all([region.geometry for region in marked.regions])
        positions_xy = [*marked.clicks_xy] or shapely.get_coordinates(area.point_on_surface())
        areas[create_area_key(marked.image, positions_xy[len(positions_xy) // 2])].append(area)
    return {key: shapely.to_wkt(shapely.union_all(own)) for key, own in areas.items()}


def _first_labels(samples: list[Sample], plan: Plan, seed: int, progress: Progress) -> None:
    progress.update("Synthesising labels", 0, 1)
    synthesise_labels([s for s in samples if len(s.clicks_xy)], plan.stain_weights, seed)
    progress.update("Synthesising labels", 1, 1)


def _summary(plan: Plan, training: list[Sample], held_back: list[Sample]) -> str:
    used, held = (sum(len(s.clicks_xy) for s in samples) for samples in (training, held_back))
    unit = "µm" if plan.working_pixel_um else "px"
    diameter = 2 * plan.radius_px * (plan.working_pixel_um or plan.downsample)
    return (
        f"{type(plan.scaling).__name__}, cells about {diameter:.1f} {unit} across, worked on at "
        f"downsample {plan.downsample:g}. Learning from {used:,} cells; {held:,} are held back."
    )
