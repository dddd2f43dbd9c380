"""The one training loop."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from somapoint.training.augment import Batch, Crops
from somapoint.training.devices import best_device, memory_layout, mixed_precision
from somapoint.training.muon import Muon, is_hidden_kernel
from somapoint.training.schedule import Schedule
from somapoint.training.task import TrainingTask

_WARM_UP_SHARE = 0.03
_DECAY_SHARE = 0.5
#: A smaller relative fall in the validation loss is no progress.
_LEAST_GAIN = 0.005
#: From what the network gives for a batch's pixels, and that batch.
Loss = Callable[[Any, Batch], torch.Tensor]
Transform = Callable[[Batch], Batch]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Reproducible PyTorch, leaving the caller's random state as it was."""
    cudnn = torch.backends.cudnn
    with (
        torch.random.fork_rng(devices=[]),
        cudnn.flags(enabled=cudnn.enabled, benchmark=False, deterministic=True),
    ):
        torch.default_generator.manual_seed(seed)
        yield


def train_network(
    network: torch.nn.Module,
    loss_of: Loss,
    schedule: Schedule,
    task: TrainingTask,
    *,
    redraw: Callable[[], None] | None = None,
    transform: Transform = lambda batch: batch,
    pretrained: torch.nn.Module | None = None,
    stage: str = "Training",
) -> int:
    """Train in place, and leave the network on the CPU, ready to predict. Gives the steps taken.

    `redraw` replaces the labels of the task's samples; the network is then in evaluation mode.
    `transform` makes what the network learns from out of a batch of crops.
    `pretrained` is the part of the network that has learned already.
    """
    learner = _Learner(network, loss_of, schedule, pretrained)
    random = np.random.default_rng(task.recipe.seed)

    create_crops = partial(
        Crops, task.samples, task.plan, schedule.crop_px, random, schedule.recolours, learner.device
    )
    crops, watch = create_crops(), _Watch(learner, schedule, task, transform)
    redraw_steps = {round(share * schedule.steps) for share in schedule.redraw_at}
    step, last_step, decay_steps = 0, schedule.steps, _DECAY_SHARE * schedule.steps
    while step < last_step:
        task.progress.update(stage, step, schedule.steps)
        if redraw and step in redraw_steps:
            network.eval()
            redraw()
            crops = create_crops()
        warmth = (step + 0.5) / (_WARM_UP_SHARE * schedule.steps)
        rate = min(warmth, 1, (last_step - step - 0.5) / decay_steps)
        learner.set_training_mode(
            last_step - step <= schedule.fixed_statistics_share * schedule.steps
        )
        learner.learn(transform(crops.draw_batch(schedule.crops_per_step)), rate)
        step += 1
        if watch.has_converged(step) and step + watch.every_steps < last_step:
            # One more round, in which the rate falls to nothing, lets the weights settle.
            last_step, decay_steps = step + watch.every_steps, watch.every_steps / rate
    task.progress.update(stage, schedule.steps, schedule.steps)
    watch.restore_best()
    network.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    if not all(weights.isfinite().all() for weights in network.state_dict().values()):
        raise RuntimeError("Training diverged. Try another --seed.")
    return step


def estimate_training_s(
    network: torch.nn.Module,
    loss_of: Loss,
    schedule: Schedule,
    task: TrainingTask,
    transform: Transform,
) -> float:
    """How long the whole schedule takes here, from a timed step. It spoils the network."""
    learner = _Learner(network, loss_of, schedule, None)
    learner.set_training_mode(False)
    random = np.random.default_rng(0)
    crops = Crops(task.samples[:1], task.plan, schedule.crop_px, random, device=learner.device)
    # The first step also picks kernels and allocates memory.
    for _ in range(2):
        start_s = time.perf_counter()
        learner.learn(transform(crops.draw_batch(schedule.crops_per_step)), 0)
        torch.get_device_module(learner.device).synchronize()
    step_s, checks = time.perf_counter() - start_s, schedule.convergence
    # Predicting is about a third of the work of learning.
    checking = checks.batches / checks.every_steps / 3 if checks else 0
    return step_s * schedule.steps * (1 + checking)


class _Learner:
    """A network on its device, with its optimisers."""

    def __init__(
        self,
        network: torch.nn.Module,
        loss_of: Loss,
        schedule: Schedule,
        pretrained: torch.nn.Module | None,
    ) -> None:
        self.network, self._loss_of, self.device = network, loss_of, best_device()
        self._layout = memory_layout(self.device)
        network.to(self.device, memory_format=self._layout)  # type: ignore[call-overload]
        slow = set(pretrained.parameters()) if pretrained else set()
        kernels = [p for p in network.parameters() if schedule.muon_rate and is_hidden_kernel(p)]
        others = [p for p in network.parameters() if all(p is not kernel for kernel in kernels)]
        adam = torch.optim.AdamW(
            [{"params": [p for p in others if (p in slow) == is_slow]} for is_slow in (0, 1)],
            betas=(0.9, 0.99),
            weight_decay=schedule.weight_decay,
            fused=True,
        )
        usual_rate = schedule.learning_rate
        self._rates: dict[torch.optim.Optimizer, list[float]] = {
            adam: [usual_rate, schedule.pretrained_learning_rate or usual_rate]
        }
        if kernels:
            self._rates[Muon(kernels)] = [schedule.muon_rate]
        self._mixed = schedule.mixes_precision and mixed_precision(self.device)
        self._scaler = torch.GradScaler(self.device.type, enabled=self._mixed)

    def set_training_mode(self, has_fixed_statistics: bool) -> None:
        """With `has_fixed_statistics`, batch normalisation works as it does in detection."""
        for layer in self.network.train().modules():
            if has_fixed_statistics and isinstance(layer, torch.nn.BatchNorm2d):
                layer.eval()

    def loss(self, batch: Batch) -> torch.Tensor:
        pixels = batch.pixels.contiguous(memory_format=self._layout)
        with torch.autocast(self.device.type, torch.float16, self._mixed):
            predicted = self.network(pixels)
        return self._loss_of(predicted.float() if self._mixed else predicted, batch)

    def learn(self, batch: Batch, rate_factor: float) -> None:
        self.network.zero_grad()
        self._scaler.scale(self.loss(batch)).backward()
        for optimiser, rates in self._rates.items():
            for group, rate in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = rate * rate_factor
            self._scaler.step(optimiser)
        self._scaler.update()


class _Watch:
    """Follows the validation loss, and keeps the weights that gave the lowest."""

    def __init__(
        self, learner: _Learner, schedule: Schedule, task: TrainingTask, transform: Transform
    ) -> None:
        self._learner, self._rule = learner, schedule.convergence
        self._lowest, self._idle_checks = math.inf, 0
        self._best_weights: dict[str, torch.Tensor] = {}
        self.every_steps = self._rule.every_steps if self._rule else schedule.steps
        if self._rule:
            random = np.random.default_rng(0)
            crops = Crops(
                task.held_back, task.plan, schedule.crop_px, random, device=learner.device
            )
            self._batches = [
                transform(crops.draw_batch(schedule.crops_per_step))
                for _ in range(self._rule.batches)
            ]

    def has_converged(self, steps_done: int) -> bool:
        if not self._rule or steps_done % self.every_steps:
            return False
        network = self._learner.network.eval()
        with torch.no_grad():
            loss = sum(self._learner.loss(batch).item() for batch in self._batches)
        self._idle_checks = 0 if loss < self._lowest * (1 - _LEAST_GAIN) else self._idle_checks + 1
        if loss < self._lowest:
            self._lowest, self._best_weights = loss, copy.deepcopy(network.state_dict())
        return self._idle_checks >= self._rule.patience

    def restore_best(self) -> None:
        if self._best_weights:
            self._learner.network.load_state_dict(self._best_weights)
