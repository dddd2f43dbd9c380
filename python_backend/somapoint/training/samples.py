"""Cutting the training regions out of their images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from somapoint.annotations.double_clicks import mark_double_clicks
from somapoint.annotations.model import Area
from somapoint.cells.outlines import trace_outlines
from somapoint.cells.raster import paint_area
from somapoint.cells.table import Cells, points_inside
from somapoint.errors import InputError
from somapoint.images.image import Box
from somapoint.images.scaling import ScaledImage
from somapoint.labels.rings import click_spacing, measure_radii, sample_rings, stain_of
from somapoint.labels.sample import CONTEXT_PX, Sample
from somapoint.training.marked_image import MarkedImage
from somapoint.training.plan import Plan

MAX_TRAINING_PIXELS = 250_000_000


@dataclass(frozen=True, eq=False)
class Cutout:
    """A sample, and where it came from."""

    sample: Sample
    marked: MarkedImage
    region: Area
    downsample: float

    def outlines(self) -> Cells:
        """The sample's labels as polygons, in the image's full-resolution pixels."""
        cells, _ = trace_outlines(self.sample.labels, np.ones(len(self.sample.clicks_xy)))
        return cells.shifted(self.sample.box[:2]).scaled(self.downsample)


def cut_out(marked: MarkedImage, plan: Plan) -> list[Cutout]:
    """One cut-out per region, with no labels yet unless the user gave outlines."""
    scaled = plan.prepare(marked.image, marked.channel_indices)
    return [
        Cutout(_sample(marked, region, scaled, plan), marked, region, scaled.view.downsample)
        for region in marked.regions
    ]


def refuse_too_many_pixels(images: Sequence[MarkedImage], plan: Plan) -> None:
    total_px = 0
    for marked in images:
        downsample = plan.view(marked.image, marked.channel_indices).downsample
        for region in marked.regions:
            total_px += math.prod(Box.around(region.geometry.bounds, downsample).shape)
            if total_px > MAX_TRAINING_PIXELS:
                raise InputError(
                    marked.image.name,
                    f"with the {region.place}, the training regions pass the limit of "
                    f"{MAX_TRAINING_PIXELS:,} working pixels",
                    "Train on fewer or smaller regions",
                )


def _sample(marked: MarkedImage, region: Area, scaled: ScaledImage, plan: Plan) -> Sample:
    downsample, image_box = scaled.view.downsample, scaled.view.box
    box = Box.around(region.geometry.bounds, downsample).grown(CONTEXT_PX).clipped(image_box)

    def painted(area: shapely.Geometry) -> np.ndarray:
        return paint_area(shapely.transform(area, lambda xy: xy / downsample - box[:2]), box.shape)

    pixels, inside = scaled.read(box), painted(region.geometry)
    own = points_inside(marked.clicks_xy, region.geometry)
    image_clicks_xy = marked.clicks_xy[own]
    clicks_xy = np.clip(image_clicks_xy / downsample - box[:2], 0, np.array(box.shape[::-1]) - 0.01)
    radius_px, radii_px = _radii_px(pixels, clicks_xy, plan)
    if marked.mask is not None:
        labels, foreign = _working_labels(marked.mask, image_clicks_xy, box, downsample)
        return Sample(
            pixels, box, clicks_xy, inside & ~foreign, radius_px, radii_px, labels, exact=True
        )
    single = ~mark_double_clicks(clicks_xy, radius_px)
    labels = np.zeros(box.shape, np.int32)
    sample = Sample(pixels, box, clicks_xy[single], inside, radius_px, radii_px[single], labels)
    sample.click_classes = marked.classes[own][single]
    if region.reviewed_cells is not None:
        sample.confirmed = inside
    elif len(marked.other_clicks_xy):
        others = shapely.multipoints(marked.other_clicks_xy)
        nearby = shapely.clip_by_rect(others, *(edge * downsample for edge in box))
        sample.confirmed = painted(nearby.buffer(1.5 * radius_px * downsample, quad_segs=3))
    for outline in marked.outlines:
        for click in np.flatnonzero(points_inside(image_clicks_xy[single], outline))[:1]:
            sample.drawn = np.where(
                painted(outline),
                np.int32(click + 1),
                labels if sample.drawn is None else sample.drawn,
            )
    return sample


def _working_labels(
    mask: np.ndarray, clicks_xy: np.ndarray, box: Box, downsample: float
) -> tuple[np.ndarray, np.ndarray]:
    """The mask on the working grid, numbered by click; and where other regions' cells lie."""
    rows = ((np.arange(box.top, box.bottom) + 0.5) * downsample).astype(int)
    columns = ((np.arange(box.left, box.right) + 0.5) * downsample).astype(int)
    ids = mask.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")
    numbers = np.zeros(mask.max() + 1, np.int32)
    click_columns, click_rows = clicks_xy.astype(int).T
    numbers[mask[click_rows, click_columns]] = np.arange(1, len(clicks_xy) + 1)
    return numbers[ids], (ids > 0) & (numbers[ids] == 0)


def _radii_px(pixels: np.ndarray, clicks_xy: np.ndarray, plan: Plan) -> tuple[float, np.ndarray]:
    """The median radius of this region's cells, and each one's own within bounds."""
    if not len(clicks_xy):
        return plan.radius_px, np.empty(0)
    stain = stain_of(pixels, plan.stain_weights)[None]
    spacing_px = np.minimum(click_spacing(clicks_xy), plan.reach_px)
    radii_px = np.concatenate(
        [
            measure_radii(sample_rings(stain, clicks_xy[some])[..., 0], spacing_px[some])[0]
            for some in np.array_split(np.arange(len(clicks_xy)), len(clicks_xy) // 1000 + 1)
        ]
    )
    typical_px = float(np.median([*radii_px, plan.radius_px]))
    # A radius far under the median is more often a speck inside the cell than the cell.
    return typical_px, np.clip(radii_px, 0.7 * typical_px, 2.5 * typical_px)
