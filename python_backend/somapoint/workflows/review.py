"""Outlining the one cell that a reviewer clicks on."""

from collections.abc import Sequence

import numpy as np
import shapely

from somapoint.cells.editing import cells_of
from somapoint.cells.outlines import trace_outlines
from somapoint.cells.table import Cells
from somapoint.detection.tiled import Detector
from somapoint.errors import InputError
from somapoint.images.image import Box, Image
from somapoint.labels.edges import fit_edges
from somapoint.labels.rings import measure_radii, sample_rings, stain_of
from somapoint.methods.model import Model
from somapoint.progress import SILENT

_ANY_CONFIDENCE = 0.02
_EDGE_ROUNDS = 3


def outline_at(
    model: Model, image: Image, click_xy: np.ndarray, neighbours: Sequence[shapely.Geometry]
) -> Cells:
    """The model's own outline there, however unsure; failing that, one fitted to the stain."""
    click, taken = shapely.Point(click_xy), shapely.union_all(neighbours)
    if not shapely.box(*image.box).contains(click):
        raise InputError(image.name, "the click is outside the image", "Click on a cell")
    if taken.contains(click):
        raise InputError(image.name, "there is a cell here already", "Use Split to make two of it")
    downsample = model.plan.view(image).downsample
    near = click.buffer(model.plan.reach_px * downsample)
    unsure = model.with_min_confidence(_ANY_CONFIDENCE)
    detector = Detector(unsure, image, near)
    # A click in an artefact gets its outline too.
    parts = detector.in_parallel(detector.cells_of, detector.blocks(), SILENT)
    candidates = Cells.concatenate(list(parts)).polygons
    least_px2 = np.pi * (0.3 * model.plan.radius_px * downsample) ** 2
    for outline in candidates[shapely.intersects(candidates, click)]:
        free = outline.difference(taken)
        if free.area > max(0.7 * outline.area, least_px2):
            break
    else:
        free = _fitted_to_stain(model, image, click_xy).difference(taken)
    return detector.described(cells_of([free]))


def _fitted_to_stain(model: Model, image: Image, click_xy: np.ndarray) -> shapely.Geometry:
    plan, scaled = model.plan, model.plan.prepare(image)
    downsample = scaled.view.downsample
    box = (
        Box.around((*click_xy, *click_xy), downsample).grown(plan.reach_px).clipped(scaled.view.box)
    )
    stain = stain_of(scaled.read(box), plan.stain_weights)
    local_xy = click_xy / downsample - box[:2]
    rings = sample_rings(stain[None], local_xy[None])[..., 0]
    radius_px = max(measure_radii(rings, np.array([2 * plan.radius_px]))[0][0], plan.radius_px / 2)
    ys, xs = np.indices(stain.shape) + 0.5
    distance_px = np.hypot(xs - local_xy[0], ys - local_xy[1])
    labels = (distance_px <= max(radius_px, 2)).astype(np.int32)
    for _ in range(_EDGE_ROUNDS):
        labels = fit_edges(labels, stain, radius_px) | (distance_px <= radius_px / 2)
    return trace_outlines(labels, np.ones(1))[0].shifted(box[:2]).scaled(downsample).polygons[0]
