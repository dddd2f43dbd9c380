"""Gathering and checking everything that training reads, before any of it starts."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from joblib import Parallel, delayed

from somapoint.annotations.clicked_image import ClickedImage
from somapoint.annotations.model import Annotations, Area, class_key, is_cell_class
from somapoint.annotations.reading import AnnotationSource, read_annotations
from somapoint.annotations.regions import (
    audit_clicks,
    candidate_regions,
    checked_on_image,
    clicked_regions,
)
from somapoint.cells.table import points_inside
from somapoint.errors import InputError
from somapoint.images.image import Image
from somapoint.images.opening import ImageSource, as_list, find_images, open_image
from somapoint.labels.mask_file import points_in_cells, read_mask
from somapoint.progress import Progress
from somapoint.training.channels import select_channels
from somapoint.training.click_checks import ClickWarnings, check_clicks, format_click_warnings
from somapoint.training.marked_image import MarkedImage
from somapoint.training.measuring import measure_plan
from somapoint.training.plan import Plan
from somapoint.training.samples import Cutout, cut_out, refuse_too_many_pixels
from somapoint.training.training_channels import align_channels
from somapoint.workflows.classifying import describe_merged_classes, list_click_classes
from somapoint.workflows.companions import annotations_beside, companions, masks_in

MIN_CLICKS = 5
Images = ImageSource | Sequence[ImageSource]
AnnotationSources = AnnotationSource | Sequence[AnnotationSource] | None


@dataclass(frozen=True)
class TrainingInput:
    """What the user named. `somapoint.train` describes each field."""

    images: Images
    annotations: AnnotationSources = None
    regions: AnnotationSources = None
    classes: Sequence[str] | None = None
    masks: Images | None = None
    pixel_size_um: float | Sequence[float | None] | None = None
    channels: Sequence[str] | None = None
    scene: int = 0
    z: int | None = None
    t: int | None = None
    #: For a cross-validation fold, which has only a part of each class's clicks.
    allows_rare_classes: bool = False


@dataclass(frozen=True)
class TrainingData:
    plan: Plan
    cutouts: list[Cutout]
    #: Sentences on clicks that the user should look at again.
    doubts: list[str]


@contextmanager
def open_training_data(given: TrainingInput, progress: Progress) -> Iterator[TrainingData]:
    """The checked regions and their plan. Their images stay open until the block ends."""
    with ExitStack() as open_images:
        marked = _with_one_spelling(list(_marked_images(given, open_images, progress)))
        _refuse_too_few_clicks(given, sum(len(image.clicks_xy) for image in marked))
        plan, marked = _plan_for(marked, given.channels)
        refuse_too_many_pixels(marked, plan)
        cut = Parallel(n_jobs=-1, prefer="threads", return_as="generator")(
            delayed(_checked_cutouts)(image, plan) for image in marked
        )
        tracked = zip(progress.track("Cutting out regions", marked), cut, strict=True)
        checked = [each for _, of_image in tracked for each in of_image]
        _refuse_too_few_clicks(given, sum(len(cutout.sample.clicks_xy) for cutout, _ in checked))
        doubts = format_click_warnings([warnings for _, warnings in checked])
        doubts += describe_merged_classes(list_click_classes(c.sample for c, _ in checked))
        for sentence in doubts:
            progress.note(sentence)
        yield TrainingData(plan, [cutout for cutout, _ in checked], doubts)


def _with_one_spelling(images: list[MarkedImage]) -> list[MarkedImage]:
    """Class names that differ only in case or spacing become the commonest of them."""
    names = Counter(name for marked in images for name in marked.classes.tolist())
    usual = {class_key(name): name for name, _ in reversed(names.most_common())}
    spelling = {name: usual[class_key(name)] for name in names}
    return [
        replace(marked, classes=np.array([spelling[name] for name in marked.classes], str))
        for marked in images
    ]


def _plan_for(
    images: list[MarkedImage], channels: Sequence[str] | None
) -> tuple[Plan, list[MarkedImage]]:
    """Return the plan, and the images with the channels that it takes from each."""
    alignment = align_channels([marked.image for marked in images], channels)
    pairs = list(zip(images, alignment.indices, strict=True))
    plan = replace(
        measure_plan([replace(m, image=select_channels(m.image, indices)) for m, indices in pairs]),
        chosen_channels=alignment.chosen_channels,
        source_channels=alignment.source_channels,
    )
    return plan, [replace(marked, channel_indices=tuple(indices)) for marked, indices in pairs]


def _checked_cutouts(marked: MarkedImage, plan: Plan) -> list[tuple[Cutout, ClickWarnings]]:
    return [check_clicks(cutout, plan.stain_weights) for cutout in cut_out(marked, plan)]


def _marked_images(
    given: TrainingInput, open_images: ExitStack, progress: Progress
) -> Iterator[MarkedImage]:
    """Each image plane that teaches."""
    sources = find_images(given.images)
    # Naming images one by one picks a subset, so a folder may then hold others' files too.
    whole_folders = all(
        isinstance(source, str | os.PathLike) and Path(source).is_dir()
        for source in as_list(given.images)
    )
    clicks = companions(sources, given.annotations, refuse_spare=whole_folders)
    if given.annotations is None:
        clicks = annotations_beside(sources)
    regions = companions(sources, given.regions)
    masks = companions(sources, given.masks, masks_in, refuse_spare=whole_folders)
    sizes_um = given.pixel_size_um
    sizes_um = sizes_um if isinstance(sizes_um, Sequence) else [sizes_um] * len(sources)
    unused, seen_classes = [], set()
    for index, source in enumerate(progress.track("Reading annotations", sources)):
        if (clicks if given.masks is None else masks)[index] is None:
            unused.append(str(source))
            continue
        clicked = ClickedImage.of(source, sizes_um[index], given.scene)
        annotations = _read_together(clicks[index], regions[index], clicked)
        for plane in annotations.used_planes() or [(0, 0)]:
            read = plane if any(plane) else (given.z or 0, given.t or 0)
            image = open_image(source, sizes_um[index], read, given.scene)
            open_images.enter_context(closing(image))
            on_plane = checked_on_image(annotations.on_plane(plane), image.box, image.name)
            mask = None if masks[index] is None else read_mask(masks[index], image.box.shape)
            if mask is not None:
                on_plane = clicks_of_mask(mask, on_plane, image)
            marked = _mark(image, on_plane, given.classes, mask, progress)
            seen_classes |= set(on_plane.classes)
            if marked.regions:
                yield marked
    _refuse_unknown_classes(given.classes, seen_classes)
    if unused:
        kind = "annotation file" if given.masks is None else "mask"
        progress.note(f"Left out {len(unused)} image(s) with no {kind}, such as {unused[0]}.")


def _read_together(
    clicks: AnnotationSource | None, regions: AnnotationSource | None, image: ClickedImage
) -> Annotations:
    annotations = Annotations.of([]) if clicks is None else read_annotations(clicks, image)
    if regions is None:
        return annotations
    # Regions given by name take the place of those in the clicks' file.
    others = [a for a in annotations.areas if a not in candidate_regions(annotations)]
    given = read_annotations(regions, image)
    if not given.areas:
        raise InputError(given.source, "holds no regions", "Export the area annotations as GeoJSON")
    return replace(annotations, areas=(*others, *given.areas))


def clicks_of_mask(mask: np.ndarray, annotations: Annotations, image: Image) -> Annotations:
    """A click in each outline. Without regions the mask covers its image, even if it is empty."""
    areas = annotations.areas
    if not candidate_regions(annotations):
        areas += (Area(shapely.box(*image.box), "Training" if mask.any() else "Background"),)
    return replace(Annotations.of(points_in_cells(mask), areas), source=annotations.source)


def _mark(
    image: Image,
    annotations: Annotations,
    classes: Sequence[str] | None,
    mask: np.ndarray | None,
    progress: Progress,
) -> MarkedImage:
    wanted = annotations.is_cell(classes)
    cells = annotations.select(wanted)
    regions = clicked_regions(cells, image.box)
    inside = points_inside(cells.points_xy, shapely.union_all([r.geometry for r in regions]))
    outside = ~inside & ~audit_clicks(cells)
    if outside.any() and mask is None:
        x, y = cells.points_xy[outside][0]
        progress.note(
            f"{annotations.source}: left out {outside.sum()} click(s) outside the training "
            f"regions, the first at x {x:g}, y {y:g}."
        )
    clicks_xy, firsts = np.unique(cells.points_xy[inside], axis=0, return_index=True)
    outlines = tuple(area.geometry for area in annotations.areas if area.is_outline)
    others_xy, names = annotations.points_xy[~wanted], cells.classes[inside][firsts].astype(str)
    return MarkedImage(image, regions, clicks_xy, others_xy, mask, outlines, names)


def _refuse_unknown_classes(classes: Sequence[str] | None, seen: set[str]) -> None:
    for name in classes or ():
        if not any(is_cell_class(present, [name]) for present in seen):
            raise InputError(
                "--classes",
                f'no click has the class "{name}"',
                f"Choose from: {', '.join(sorted(seen - {''})) or 'none, as no click has a class'}",
            )


def _refuse_too_few_clicks(given: TrainingInput, clicks: int) -> None:
    if clicks >= MIN_CLICKS:
        return
    named = next(s for s in (given.masks, given.annotations, given.images) if s is not None)
    first = named[0] if isinstance(named, list | tuple) and named else named
    raise InputError(
        first if isinstance(first, str | os.PathLike) else "annotations",
        f"only {clicks} clicks lie in training regions, and training needs at least {MIN_CLICKS}"
        if clicks
        else "there are no clicks in any image",
        "Click every cell in a few regions with QuPath's points tool, export the annotations as "
        "GeoJSON named after each image, and give their folder with --annotations",
    )
