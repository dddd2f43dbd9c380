"""The fast method's entry points."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from somapoint.images.image import Box
from somapoint.images.scaling import Scaled
from somapoint.methods.engines import ENGINES, StoredNetwork, engine_for
from somapoint.methods.fast import maps
from somapoint.methods.interface import Instances, Learned, Needs
from somapoint.training.plan import Plan
from somapoint.training.task import TrainingTask

if TYPE_CHECKING:
    import torch

# No GPU by default: the CPU finishes most images before PyTorch has started.
NEEDS = Needs(prefers_strips=True, engines=ENGINES)


def fit(task: TrainingTask) -> list[Learned]:
    from somapoint.methods.fast import fitting  # Detecting does without PyTorch's slow import.

    weights = fitting.fit(task)
    return [Learned({"ridge_share": fraction}, weights) for fraction in maps.RIDGE_FRACTIONS]


def load(plan: Plan, learned: Learned) -> FastSegmenter:
    return FastSegmenter(
        StoredNetwork(learned.weights, maps.NAME, partial(_module, learned.weights, plan.channels)),
        plan.reach_px,
        float(learned.settings["ridge_share"]),
    )


class FastSegmenter:
    alignment_px, parallel_blocks = maps.ALIGNMENT_PX, True

    def __init__(self, network: StoredNetwork, reach_px: int, ridge_share: float) -> None:
        self.network, self._reach_px, self._ridge_share = network, reach_px, ridge_share
        self.halo_px = maps.FIELD_OF_VIEW_PX + reach_px

    def segment(self, pixels: Scaled, box: Box, threads: int) -> Instances:
        engine = self.network.on(engine_for())
        predicted = engine.run(pixels.read(box), threads)
        from somapoint.methods.fast.decode import decode  # The network need not wait for numba.

        return decode(predicted, self._reach_px, self._ridge_share)


def _module(weights: Mapping[str, bytes], channels: int) -> torch.nn.Module:
    from somapoint.methods.fast.network import FastNetwork

    return FastNetwork(channels).with_weights(weights)
