"""The paper's labels: disk seeds grown in competition inside the forest's mask."""

from collections.abc import Sequence

import cv2
import numpy as np
from joblib import Parallel, delayed
from scipy.ndimage import find_objects
from skimage.segmentation import watershed

from somapoint.labels.forest import SEED_RADII, forest_masks
from somapoint.labels.sample import Sample

_MAX_GROWTH_RADII = 1.8


def synthesise_labels(
    samples: Sequence[Sample], stain_weights: tuple[float, ...], seed: int
) -> None:
    """Set the `labels` of each sample from its clicks."""
    masks = forest_masks(samples, stain_weights, seed)
    grown = Parallel(n_jobs=-1, prefer="threads")(map(delayed(grow_cells), samples, masks))
    for sample, labels in zip(samples, grown, strict=True):
        sample.relabel(labels)


def grow_cells(sample: Sample, mask: np.ndarray) -> np.ndarray:
    """All seeds spread through `mask` at one speed, and stop where they meet."""
    nearest, radii = sample.nearest_click()
    seeds = np.where(radii <= SEED_RADII, nearest, 0)
    smooth = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), sample.radius_px / 8) > 0.5
    allowed = (smooth | (seeds > 0)) & (radii <= _MAX_GROWTH_RADII)
    return fill_hollows(watershed(radii, seeds, mask=allowed).astype(np.int32))


def fill_hollows(labels: np.ndarray) -> np.ndarray:
    """Give each cell the background inside its convex hull, such as a pale nucleus."""
    filled = labels.copy()
    for label, window in enumerate(find_objects(labels), 1):
        if window is None:
            continue
        cell = (labels[window] == label).view(np.uint8)
        cv2.fillConvexPoly(cell, cv2.convexHull(cv2.findNonZero(cell)), (1,))
        filled[window][(cell > 0) & (filled[window] == 0)] = label
    return filled
