"""Cells as the connected bodies in one network's maps, with no second opinion."""

import numpy as np

from somapoint.images.image import Box
from somapoint.images.scaling import Scaled
from somapoint.methods.ensemble.candidates import box_centres, find_candidates
from somapoint.methods.ensemble.stitching import Predict, Stitcher
from somapoint.methods.interface import Instances
from somapoint.methods.windows import Windows
from somapoint.training.plan import Plan

_SMALL_AREA_SHARE = 0.05


class BodySegmenter:
    alignment_px, parallel_blocks = 1, False

    def __init__(self, predict: Predict, plan: Plan) -> None:
        """`predict` gives the chances of body and of contact."""
        self._stitcher, self._plan = Stitcher(predict, Windows()), plan
        self.halo_px = 4 * plan.reach_px

    def segment(self, pixels: Scaled, box: Box, threads: int) -> Instances:
        found = find_candidates(self._stitcher.maps(pixels, box, threads), self._plan)
        labels, count = found.wholes, int(found.wholes.max())
        areas_px2 = np.bincount(labels.ravel(), minlength=count + 1)[1:]
        mass = np.bincount(labels.ravel(), found.core.ravel(), count + 1)[1:]
        # The mean chance, lowered for specks.
        confidence = mass / (areas_px2 + _SMALL_AREA_SHARE * np.pi * self._plan.radius_px**2)
        return Instances(labels, confidence, box_centres(labels, count), found.edge_map)
