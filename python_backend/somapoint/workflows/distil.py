"""Teaching a fast network from a slower model's outlines, wherever there is tissue."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

import cv2
import numpy as np
import shapely
from joblib import cpu_count

from somapoint.annotations.model import Area
from somapoint.cells.raster import renumbered
from somapoint.detection.blocks import Block, plan_blocks, whole_block
from somapoint.errors import InputError
from somapoint.files import PathLike
from somapoint.images.opening import find_images, open_image
from somapoint.images.scaling import ScaledArray, ScaledImage
from somapoint.labels.mask_file import points_in_cells
from somapoint.labels.rings import stain_of
from somapoint.labels.sample import Sample
from somapoint.methods.model import Model, as_model
from somapoint.progress import SILENT, Progress
from somapoint.training.holding_back import hold_back
from somapoint.training.marked_image import MarkedImage
from somapoint.training.plan import Plan
from somapoint.training.recipe import Recipe
from somapoint.training.samples import Cutout
from somapoint.training.task import TrainingTask
from somapoint.training.training_channels import align_channels
from somapoint.workflows.train import fit_model
from somapoint.workflows.training_data import MIN_CLICKS, Images

#: How many working pixels the teacher outlines, at most.
_TAUGHT_PX = {"quick": 4_000_000, "standard": 16_000_000, "thorough": 64_000_000}
_FIELD_PX, _CONTEXT_PX = 640, 48
#: A field in which nothing stands out by this share of a cell's contrast is blank.
_BLANK_CONTRAST = 0.25
_BLANK_SHARE, _HELD_BACK_SHARE = 0.1, 0.1


def distil(
    teacher: Model | PathLike,
    images: Images,
    *,
    effort: str = "standard",
    seed: int = 0,
    pixel_size_um: float | None = None,
    channels: Sequence[str] = (),
    progress: Progress = SILENT,
) -> Model:
    """A `fast` model that imitates `teacher`. It needs no clicks.

    The teacher outlines fields drawn at random from the images' tissue. The new model's
    `held_back` scores say how well it agrees with the teacher, not how right either is.

    Args:
        channels: Those to give the teacher, by name or by number from 1. By default, the ones
            with the names that it was trained on.
    """
    recipe, teacher = Recipe("fast", effort, seed), as_model(teacher)
    input_plan = teacher.plan.with_channels(channels)
    with ExitStack() as open_images:
        scaled = [
            input_plan.prepare(open_images.enter_context(closing(open_image(s, pixel_size_um))))
            for s in progress.track("Surveying", find_images(images))
        ]
        plan = _add_channel_names(teacher.plan, scaled, channels)
        fields = _choose_fields(scaled, teacher.plan, _TAUGHT_PX[effort], seed)
        cutouts = [_taught(teacher, *field) for field in progress.track("Outlining", fields)]
    count = sum(len(cutout.sample.clicks_xy) for cutout in cutouts)
    if count < MIN_CLICKS:
        raise InputError(
            "images",
            f"the teacher finds only {count} cells in them",
            "Give images of the kind that it was trained on",
        )
    progress.note(f"The teacher outlined {count:,} cells in {len(cutouts)} field(s).")
    training, held_back = (
        [cutout.sample for cutout in part] for part in hold_back(cutouts, _HELD_BACK_SHARE, seed)
    )
    task = TrainingTask(training, held_back, plan, recipe, progress)
    model = fit_model(task)
    learned = replace(model.learned, settings=model.learned.settings | {"teacher": teacher.id})
    return replace(
        model,
        learned=learned,
        class_name=teacher.class_name,
        classifier=teacher.classifier,
        taught=teacher.taught,
        tissue_reference=teacher.tissue_reference,
    )


def _add_channel_names(plan: Plan, images: Sequence[ScaledImage], channels: Sequence[str]) -> Plan:
    """A teacher without channel names takes the images' channels by position: store their names."""
    if plan.source_channels:
        return plan
    views = [image.view.image for image in images]
    # A user who chooses the channels vouches for the other images.
    alignment = align_channels(views[:1] if channels else views, None)
    if any(indices != sorted(indices) for indices in alignment.indices):
        raise InputError(
            "images",
            "have different channel orders, and the teacher stores no channel names",
            "Give --channels with the names in the order that the teacher was trained on",
        )
    names = alignment.source_channels
    return replace(plan, source_channels=names if len(names) == plan.channels else ("Channel 1",))


def _choose_fields(
    images: Sequence[ScaledImage], plan: Plan, budget_px: int, seed: int
) -> list[tuple[ScaledImage, Block]]:
    """Fields in random order until the budget is spent, few of them blank."""
    fields = [
        (image, Block(core.clipped(image.box), padded.clipped(image.box)))
        for image in images
        for core, padded in plan_blocks(image.box, image.box, _FIELD_PX, _CONTEXT_PX, 1)
    ]
    chosen, tissue_px, blank_px = [], 0, 0
    for index in np.random.default_rng(seed).permutation(len(fields)):
        image, block = fields[index]
        stain = stain_of(image.read(block.core), plan.stain_weights)
        if np.ptp(cv2.GaussianBlur(stain, (0, 0), plan.radius_px / 2)) > _BLANK_CONTRAST:
            tissue_px += stain.size
        elif blank_px < _BLANK_SHARE * tissue_px:
            blank_px += stain.size
        else:
            continue
        chosen.append(fields[index])
        if tissue_px + blank_px >= budget_px:
            break
    return chosen


def _taught(teacher: Model, image: ScaledImage, block: Block) -> Cutout:
    """The field with the teacher's outlines, which are taken as exact."""
    pixels, (core, padded) = image.read(block.padded), block
    # As an image of its own, the field costs the teacher no more than its area.
    field, segmenter = ScaledArray(pixels), teacher.segmenter
    seen = whole_block(field.box, segmenter.alignment_px).padded
    found = segmenter.segment(field, seen, cpu_count())
    labels = found.labels[field.box.within(seen).slices]
    labels = labels * np.append(False, found.confidence >= teacher.min_confidence)[labels]
    labels, _ = renumbered(labels)
    region = np.zeros(padded.shape, bool)
    region[core.within(padded).slices] = True
    clicks_xy = points_in_cells(labels)
    radii_px = np.sqrt(np.bincount(labels.ravel())[1:] / np.pi)
    sample = Sample(
        pixels, padded, clicks_xy, region, teacher.plan.radius_px, radii_px, labels, exact=True
    )
    downsample = image.view.downsample
    area = Area(shapely.box(*np.multiply(core, downsample)))
    image_clicks_xy = (clicks_xy + padded[:2]) * downsample
    marked = MarkedImage(image.view.image, [area], image_clicks_xy, np.empty((0, 2)))
    return Cutout(sample.of_clicks_in(region), marked, area, downsample)
