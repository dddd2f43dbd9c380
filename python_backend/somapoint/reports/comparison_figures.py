"""A comparison's pictures: F1 against IoU, times, and outlines side by side."""

from collections.abc import Mapping
from contextlib import closing

import numpy as np
from matplotlib.figure import Figure

from somapoint.annotations.model import Annotations
from somapoint.cells.outlines import trace_outlines
from somapoint.cells.table import Cells
from somapoint.images.image import Box
from somapoint.images.resampling import Resampled
from somapoint.labels.mask_file import read_mask
from somapoint.metrics.scores import Scores
from somapoint.reports.overlay import draw_overlay
from somapoint.workflows.cross_validation import Comparison

_SHOWN_IMAGES = 4
_HALF_SIDE_RADII = 16


def f1_curves(methods: Mapping[str, Scores]) -> Figure:
    figure = Figure((6, 4), layout="constrained")
    axes = figure.subplots()
    for method, scores in methods.items():
        curve = scores.f1_by_iou or {}
        axes.plot(
            list(map(float, curve)), np.array(list(curve.values()), float), "o-", label=method
        )
    axes.set(xlabel="IoU threshold", ylabel="F1", ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def time_bars(comparison: Comparison) -> Figure:
    outcomes = comparison.outcomes
    figure = Figure((9, 1.2 + 0.4 * len(outcomes)), layout="constrained")
    titles = {
        "training_s": "Training, seconds per fold",
        "detecting_s": "Detection, seconds per image",
    }
    for axes, (field, title) in zip(
        figure.subplots(1, 2, sharey=True), titles.items(), strict=True
    ):
        bars = axes.barh(list(outcomes), [np.mean(getattr(o, field)) for o in outcomes.values()])
        axes.bar_label(bars, fmt="%.3g", padding=2)
        axes.set(title=title, ylim=(len(outcomes) - 0.5, -0.5))
        axes.margins(x=0.15)
    return figure


def side_by_side(comparison: Comparison) -> Figure:
    """A column for each of a few images, from the hardest to the easiest. Dots are the clicks."""
    outcomes = comparison.outcomes
    ease = np.mean(
        [[image.points.f1 or 0 for image in o.images] for o in outcomes.values()], axis=0
    )
    ranked = [n for n in np.argsort(ease) if any(len(o.cells[n]) for o in outcomes.values())] or [0]
    shown = np.take(ranked, np.unique(np.linspace(0, len(ranked) - 1, _SHOWN_IMAGES).astype(int)))
    figure = Figure((3 * len(shown) + 0.4, 3 * (1 + len(outcomes))), layout="constrained")
    grid = figure.subplots(1 + len(outcomes), len(shown), squeeze=False)
    for column, index in zip(grid.T, shown, strict=True):
        example = comparison.examples[index]
        rows = {method: outcome.cells[index] for method, outcome in outcomes.items()}
        with closing(example.open()) as image:
            box = _typical_spot(max(rows.values(), key=len)).clipped(image.box)
            true, view = Cells.concatenate([]), Resampled(image, 1)
            if example.mask:
                labels = read_mask(example.mask)[box.slices]
                true = trace_outlines(labels, np.ones(labels.max()))[0].shifted(box[:2])
            clicks = Annotations.of(example.marks().points_xy)
            for axes, (name, cells) in zip(
                column, ({"reference": true} | rows).items(), strict=True
            ):
                axes.imshow(draw_overlay(view, box, cells, clicks))
                axes.set(xticks=[], yticks=[], ylabel=name if index == shown[0] else "")
        column[0].set_title(example.image.name, fontsize=9, parse_math=False)
    return figure


def _typical_spot(cells: Cells) -> Box:
    if not len(cells):
        return Box(0, 0, 256, 256)
    centres_xy = cells.centroids_xy
    spot_xy = centres_xy[np.abs(centres_xy - np.median(centres_xy, axis=0)).sum(axis=1).argmin()]
    radius_px = np.sqrt(np.median(cells.areas_px2) / np.pi)
    return Box.around((*spot_xy, *spot_xy)).grown(round(_HALF_SIDE_RADII * radius_px))
