"""The ensemble's entry points."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from somapoint.images.image import Box
from somapoint.images.scaling import Scaled
from somapoint.labels.rings import stain_of
from somapoint.methods.engines import ANY_GPU, ENGINES
from somapoint.methods.ensemble.candidates import find_candidates
from somapoint.methods.ensemble.features import NEIGHBOURHOOD_RADII, features_of
from somapoint.methods.ensemble.iou_filter import IouFilter, choose
from somapoint.methods.ensemble.runner import MemberRunner
from somapoint.methods.ensemble.stitching import Stitcher
from somapoint.methods.interface import Instances, Learned, Needs, Segmenter, Tuned
from somapoint.methods.windows import Windows
from somapoint.training.plan import Plan
from somapoint.training.task import TrainingTask

NEEDS = Needs(held_back_share=0.25, held_back_labels=True, gpus=ANY_GPU, engines=ENGINES)
#: Four windows for each member, so that scoring it after the ensemble seldom runs it again.
_REMEMBERED_BYTES = 48 << 20


def fit(task: TrainingTask) -> Tuned:
    from somapoint.methods.ensemble import fitting  # Its libraries are slow to import.

    return fitting.fit(task)


def load(plan: Plan, learned: Learned) -> EnsembleSegmenter:
    return EnsembleSegmenter(plan, learned, "ensemble", _runners(plan, learned))


def load_with_members(plan: Plan, learned: Learned) -> Mapping[str, Segmenter]:
    """The ensemble under the empty name, then each member alone with a filter of its own."""
    runners = _runners(plan, learned, _REMEMBERED_BYTES)
    return {"": EnsembleSegmenter(plan, learned, "ensemble", runners)} | {
        name: EnsembleSegmenter(plan, learned, name, {name: runner})
        for name, runner in runners.items()
    }


class EnsembleSegmenter:
    alignment_px = 1
    # The networks use every core by themselves, and a window takes gigabytes.
    parallel_blocks = False

    def __init__(
        self, plan: Plan, learned: Learned, name: str, runners: Mapping[str, MemberRunner]
    ) -> None:
        self._plan, self._split_rule = plan, learned.settings["split_rules"][name]
        self._filter = IouFilter.from_bytes(learned.weights[f"{name}.filter.json"])
        stored_windows = learned.settings["windows"]
        windows = Windows(stored_windows["side_px"], stored_windows["stride_px"])
        self._stitcher = Stitcher(partial(_mean_maps, list(runners.values())), windows)
        # A cell's neighbours count, and each of those depends on the seeds round it.
        self.halo_px = math.ceil(max(NEIGHBOURHOOD_RADII) * plan.radius_px) + 4 * plan.reach_px

    def segment(self, pixels: Scaled, box: Box, threads: int) -> Instances:
        found = find_candidates(self._stitcher.maps(pixels, box, threads), self._plan)
        stain = stain_of(pixels.read(box), self._plan.stain_weights)
        ious = self._filter.predict(features_of(found, stain, self._plan.radius_px))
        return choose(found, ious, self._split_rule)


def _runners(plan: Plan, learned: Learned, remembered_bytes: int = 0) -> dict[str, MemberRunner]:
    return {
        name: MemberRunner(name, learned.weights, plan.channels, remembered_bytes)
        for name in learned.settings["members"]
    }


def _mean_maps(runners: Sequence[MemberRunner], pixels: np.ndarray, threads: int) -> np.ndarray:
    return np.divide(sum(runner.run(pixels, threads) for runner in runners), len(runners))
