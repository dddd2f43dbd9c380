"""The classical baseline: Yen's threshold, then a watershed on the distance to the background."""

import math

import cv2
import numpy as np
from skimage.filters import threshold_yen
from skimage.segmentation import watershed

from somapoint.images.image import Box
from somapoint.images.scaling import Scaled
from somapoint.labels.rings import stain_of
from somapoint.labels.sample import label_moments
from somapoint.methods.interface import Instances, Learned, Needs
from somapoint.training.plan import Plan
from somapoint.training.task import TrainingTask

NEEDS = Needs()
#: A long tail of very dark cells draws Yen's threshold into it, so tuning may leave the tail out.
_KEPT_PERCENTILES = (100, 98, 95, 90, 80)


def fit(task: TrainingTask) -> list[Learned]:
    """One threshold for all images: a blank image's own would find cells in its noise."""
    stains = [
        _smooth_stain(sample.pixels, task.plan)[sample.region]
        for sample in task.samples
        if len(sample.clicks_xy) and sample.region.any()
    ]
    thresholds = [
        np.median([threshold_yen(own[own <= np.percentile(own, kept)]) for own in stains])
        for kept in _KEPT_PERCENTILES
    ]
    return [Learned({"threshold": float(threshold)}) for threshold in thresholds]


def load(plan: Plan, learned: Learned) -> YenWatershed:
    return YenWatershed(plan, float(learned.settings["threshold"]))


class YenWatershed:
    alignment_px, parallel_blocks = 1, True

    def __init__(self, plan: Plan, threshold: float) -> None:
        self._plan, self._threshold = plan, threshold
        # A pixel may be contested by a marker, whose height depends on pixels further out still.
        self.halo_px = 3 * plan.reach_px + math.ceil(2 * plan.radius_px)

    def segment(self, pixels: Scaled, box: Box, threads: int) -> Instances:
        radius_px, reach_px = self._plan.radius_px, self._plan.reach_px
        above = _smooth_stain(pixels.read(box), self._plan) - np.float32(self._threshold)
        mask = above > 0
        depth_px = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        # The stain breaks ties between equally deep pixels.
        height = cv2.GaussianBlur(
            np.minimum(depth_px, reach_px) + above / 10, (0, 0), radius_px / 5
        )
        window = np.ones((2 * math.ceil(radius_px / 2) + 1,) * 2, np.uint8)
        peaks = mask & (height == cv2.dilate(height, window)) & (depth_px < reach_px)
        count, markers = cv2.connectedComponents(peaks.view(np.uint8))
        anchors_xy = label_moments(markers, count - 1)[1].astype(int)
        labels = watershed(-height, markers, mask=mask).astype(np.int32)
        rows, columns = np.nonzero(labels)
        far = np.abs(anchors_xy[labels[rows, columns]].T - (columns, rows)).max(axis=0) >= reach_px
        labels[rows[far], columns[far]] = 0
        # Confidence grows with the stain above the threshold, summed over a typical cell's area.
        mass = np.bincount(labels.ravel(), above.ravel(), count)[1:] / (np.pi * radius_px**2)
        return Instances(labels, mass / (mass + 0.1), anchors_xy[1:], above)


def _smooth_stain(pixels: np.ndarray, plan: Plan) -> np.ndarray:
    return cv2.GaussianBlur(stain_of(pixels, plan.stain_weights), (0, 0), plan.radius_px / 8)
