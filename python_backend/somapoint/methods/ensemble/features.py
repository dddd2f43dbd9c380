"""What the IoU filter knows of a candidate: itself, and its neighbours within fixed distances."""

import numpy as np
from scipy.spatial import KDTree

from somapoint.cells.outlines import trace_outlines
from somapoint.cells.shape import Shapes, shapes_of
from somapoint.labels.sample import label_moments
from somapoint.methods.ensemble.candidates import Candidates

NEIGHBOURHOOD_RADII = (4, 8)
_NEAREST = 32


def features_of(found: Candidates, stain: np.ndarray, radius_px: float) -> np.ndarray:
    """A row for each whole, then one for each part. Saved filters rely on the columns' order."""
    whole_count, parents = len(found.split_levels), found.parents
    planes = (found.cell, found.core, stain)
    own = np.concatenate(
        [
            _own_features(found.wholes, whole_count, planes),
            _own_features(found.parts, len(parents), planes),
        ]
    )
    areas_px2, whole_of = own[:, 0], np.concatenate([np.arange(whole_count), parents])
    columns = [
        np.arange(len(own)) >= whole_count,
        areas_px2 / areas_px2[whole_of],
        found.split_levels[whole_of],
        np.bincount(parents, minlength=whole_count)[whole_of],
    ]
    centroids_xy = label_moments(found.wholes, whole_count)[1][1:]
    for radii in NEIGHBOURHOOD_RADII:
        counts, medians_px2 = _neighbours(centroids_xy, areas_px2[:whole_count], radii * radius_px)
        columns += [counts[whole_of], medians_px2[whole_of], areas_px2 / medians_px2[whole_of]]
    return np.column_stack([own, *columns]).astype(np.float32)


def _own_features(labels: np.ndarray, count: int, planes: tuple[np.ndarray, ...]) -> np.ndarray:
    """Pixel count; the mean, spread and peak of each plane; and the outline's shape."""
    inside = labels > 0
    rows = labels[inside] - 1
    areas_px2 = np.bincount(rows, minlength=count)
    columns = [areas_px2]
    for plane in planes:
        values, peaks = plane[inside].astype(float), np.full(count, -np.inf)
        means = np.bincount(rows, values, count) / areas_px2
        np.maximum.at(peaks, rows, values)
        spreads = np.sqrt(np.bincount(rows, (values - means[rows]) ** 2, count) / areas_px2)
        columns += [means, spreads, peaks]
    outlines, ids = trace_outlines(labels, np.ones(count))
    shapes = np.full((count, len(Shapes._fields)), np.nan)
    shapes[ids - 1] = np.transpose(shapes_of(outlines))
    return np.column_stack([*columns, shapes])


def _neighbours(
    centroids_xy: np.ndarray, areas_px2: np.ndarray, within_px: float
) -> tuple[np.ndarray, np.ndarray]:
    """The number and median area of the wholes near each, itself included."""
    _, near = KDTree(centroids_xy).query(centroids_xy, _NEAREST, distance_upper_bound=within_px)
    counts = (near < len(centroids_xy)).sum(axis=1)
    ordered = np.sort(np.append(areas_px2, np.inf)[near], axis=1)
    return counts, ordered[np.arange(len(counts)), counts // 2]
