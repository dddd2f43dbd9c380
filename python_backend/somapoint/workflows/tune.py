"""Choosing a method's thresholds on regions that it did not learn from."""

from collections.abc import Sequence

import numpy as np
from joblib import cpu_count
from scipy.spatial import KDTree

from somapoint.cells.table import Cells
from somapoint.detection.blocks import plan_blocks, quickest_tile_px
from somapoint.detection.tiled import Detector, segment_block
from somapoint.images.scaling import ScaledArray
from somapoint.labels.sample import Sample
from somapoint.labels.scoring import in_region, match_clicks
from somapoint.methods.interface import Learned, Method, Segmenter, Tuned
from somapoint.methods.model import Model
from somapoint.metrics.detection import holds_one_point, match_points
from somapoint.metrics.scores import Scores
from somapoint.progress import Progress
from somapoint.training.plan import Plan
from somapoint.training.samples import Cutout
from somapoint.training.threshold import (
    THRESHOLDS,
    ValidationDetections,
    estimate_f1_noise,
    select_threshold,
)

_SPECK_FRACTION = 0.4


def tune(
    method: Method,
    plan: Plan,
    candidates: Sequence[Learned],
    held_back: Sequence[Sample],
    progress: Progress,
) -> Tuned:
    """The best candidate, with its confidence threshold."""
    tuned = [
        Tuned(learned, *_tune_threshold(method.load(plan, learned), held_back))
        for learned in progress.track("Tuning", candidates)
    ]
    # With few held-back cells a gain may be chance, and the first candidate is the safer one.
    head_start = estimate_f1_noise(tuned[0].held_back.true_count)
    return max(
        tuned, key=lambda each: (each.held_back.det_f1 or 0) + head_start * (each is tuned[0])
    )


def _tune_threshold(segmenter: Segmenter, held_back: Sequence[Sample]) -> tuple[float, Scores]:
    pairs = [(found_in(segmenter, sample), sample) for sample in held_back]
    columns = zip(*(_compare_with_clicks(*pair) for pair in pairs), strict=True)
    threshold = select_threshold(
        ValidationDetections(*map(np.concatenate, columns)),
        sum(len(sample.clicks_xy) for sample in held_back),
    )
    matches = [match_points(c.select(c.confidence >= threshold), s.clicks_xy) for c, s in pairs]
    return threshold, Scores.of(matches)


def _compare_with_clicks(cells: Cells, sample: Sample) -> ValidationDetections:
    distances_px, nearest = KDTree(sample.clicks_xy).query(cells.centroids_xy)
    has_click = holds_one_point(cells, sample.clicks_xy)
    # A speck on a click is a true detection but no outline, and must not lower the threshold.
    min_areas_px2 = _SPECK_FRACTION * np.pi * sample.click_radii_px[nearest] ** 2
    is_unclicked = ~has_click & (distances_px > np.sqrt(cells.areas_px2 / np.pi))
    return ValidationDetections(
        cells.confidence,
        has_click & (cells.areas_px2 > min_areas_px2),
        is_unclicked & ~sample.is_confirmed_background(cells.centroids_xy),
    )


def found_in(segmenter: Segmenter, sample: Sample) -> Cells:
    """The cells in the sample's region, down to the lowest threshold."""
    pixels = ScaledArray(sample.pixels)
    tile_px = quickest_tile_px(pixels.box, segmenter.halo_px, 1)
    blocks = plan_blocks(pixels.box, pixels.box, tile_px, segmenter.halo_px, segmenter.alignment_px)
    parts = [segment_block(segmenter, pixels, b, THRESHOLDS[0], cpu_count()) for b in blocks]
    return in_region(Cells.concatenate(parts), sample)


def score_other_model(model: Model, held_back: Sequence[Cutout], progress: Progress) -> Scores:
    """Another model's scores on the same regions. It may work at another resolution."""
    matches = []
    for cutout in progress.track("Scoring the earlier model", held_back):
        sample, near = cutout.sample, cutout.region.geometry.buffer(2 * cutout.downsample)
        cells = Detector(model, cutout.marked.image, near).detect_image()[0]
        cells = cells.scaled(1 / cutout.downsample).shifted((-sample.box.left, -sample.box.top))
        matches.append(match_clicks(cells, sample))
    return Scores.of(matches)
