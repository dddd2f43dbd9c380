"""Training the fast network, while its own predictions improve its labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import safetensors.torch
import torch
from joblib import Parallel, delayed
from torch.nn import functional

from somapoint.images.image import Box
from somapoint.images.scaling import ScaledArray
from somapoint.labels.missed_clicks import Candidates, ignore_missed_cells
from somapoint.labels.redraw import redraw_labels
from somapoint.labels.sample import Sample
from somapoint.methods.engines import integer_file
from somapoint.methods.fast import maps
from somapoint.methods.fast.decode import decode
from somapoint.methods.fast.integer_layout import IntegerLayout
from somapoint.methods.fast.network import WEIGHTS_FILE, FastNetwork
from somapoint.methods.quantising import example_batches, quantised
from somapoint.methods.runtime import Runtime, export_network
from somapoint.training.augment import Batch
from somapoint.training.devices import device_name
from somapoint.training.loop import seeded, train_network
from somapoint.training.recipe import Recipe
from somapoint.training.schedule import Schedule
from somapoint.training.task import TrainingTask

_QUICK = Schedule(1300, 10, 80, 6e-3, redraw_at=(0.2, 0.4, 0.6), muon_rate=0.02)
SCHEDULES = {
    "quick": _QUICK,
    "standard": replace(_QUICK, steps=6000, redraw_at=(0.04, 0.1, 0.2, 0.45)),
    "thorough": replace(_QUICK, steps=12_000, crop_px=96, redraw_at=(0.02, 0.06, 0.15, 0.4)),
}
_EXAMPLE_BATCHES, _CROPS_EACH = 32, 8
_CENTRE_WIDTH_RADII = 0.4
_CENTRE_WEIGHT, _OFFSET_WEIGHT = 1.5, 2.0


def fit(task: TrainingTask) -> dict[str, bytes]:
    task.progress.note(f"Training on {device_name()}.")
    network = _trained(task, "Training")
    return stored_forms(network, example_batches(task, _EXAMPLE_BATCHES, _CROPS_EACH))


def stored_forms(network: FastNetwork, examples: Sequence[np.ndarray]) -> dict[str, bytes]:
    channels = examples[0].shape[1]
    return {
        f"{maps.NAME}.onnx": export_network(network, channels),
        integer_file(maps.NAME): quantised(
            export_network(IntegerLayout(network).eval(), channels), examples
        ),
        WEIGHTS_FILE: safetensors.torch.save(network.state_dict()),
    }


def prepare_labels(task: TrainingTask) -> None:
    """The labels that the recipe asks for, for a method that cannot redraw its own."""
    if task.recipe.synthesis == "refined":
        refine_labels(task)


def refine_labels(task: TrainingTask) -> None:
    """Redraw all labels with a quickly trained network, which sees no held-back region."""
    if all(sample.exact for sample in task.samples):
        return
    quick = replace(task, recipe=Recipe(effort="quick", seed=task.recipe.seed), earlier_weights={})
    _redraw(_trained(quick, "Refining labels"), [*task.samples, *task.held_back], task)


def _trained(task: TrainingTask, stage: str) -> FastNetwork:
    with seeded(task.recipe.seed):
        network = FastNetwork(task.plan.channels)
        if task.earlier_weights:
            network.with_weights(task.earlier_weights)
        redraw = partial(_redraw, network, task.samples, task)
        train_network(
            network,
            partial(_loss, typical_radius_px=task.plan.radius_px),
            SCHEDULES[task.recipe.effort],
            task,
            redraw=redraw if task.recipe.synthesis == "refined" else None,
            stage=stage,
        )
    return network


def _enlarged(predicted: torch.Tensor) -> torch.Tensor:
    # Smoother outlines than a learned upsampling gives, and less work.
    return functional.interpolate(predicted, scale_factor=2.0, mode="bilinear")


def _upsample_crops(predicted: torch.Tensor) -> torch.Tensor:
    """`_enlarged` as matrix products: on CUDA, its own gradient differs from run to run."""
    identity = torch.eye(predicted.shape[-1], device=predicted.device)
    weights = functional.interpolate(identity[None], scale_factor=2.0, mode="linear")[0]
    return weights.T @ (predicted.contiguous() @ weights)


def _loss(predicted: torch.Tensor, batch: Batch, typical_radius_px: float) -> torch.Tensor:
    known, cell = batch.known.float(), (batch.labels > 0).float()
    offsets_xy, radii_px = batch.offsets_xy, batch.radii_px
    foreground, centre, offset_x, offset_y = _upsample_crops(predicted).unbind(dim=1)
    width_px = (_CENTRE_WIDTH_RADII * radii_px).clamp(min=1.5)
    closeness = cell * torch.exp(
        -0.5 * (offsets_xy.square().sum(dim=1) / width_px**2).clamp(max=30)
    )
    # A small cell counts as much as a large one in the scores, so its pixels weigh more.
    weight = known * torch.where(cell > 0, (typical_radius_px / radii_px).clamp(0.5, 3), 1)
    missed_px = (offset_x * maps.OFFSET_UNIT_PX - offsets_xy[:, 0]).abs() + (
        offset_y * maps.OFFSET_UNIT_PX - offsets_xy[:, 1]
    ).abs()
    return (
        functional.binary_cross_entropy_with_logits(foreground, cell, known)
        + _CENTRE_WEIGHT * functional.binary_cross_entropy_with_logits(centre, closeness, weight)
        + _OFFSET_WEIGHT * (weight * cell * missed_px / radii_px.clamp(min=3)).mean()
    )


def _redraw(network: FastNetwork, samples: Sequence[Sample], task: TrainingTask) -> None:
    samples = [sample for sample in samples if len(sample.clicks_xy) and not sample.exact]
    if not samples:
        return
    on_cpu = FastNetwork(task.plan.channels).eval()
    on_cpu.load_state_dict(network.state_dict())
    runtime = Runtime(export_network(on_cpu, task.plan.channels))

    def redraw_sample(sample: Sample) -> Candidates:
        pixels, margin = ScaledArray(sample.pixels), maps.ALIGNMENT_PX
        seen = Box(0, 0, *(side + -side % margin for side in pixels.box[2:])).grown(margin)
        coarse = torch.from_numpy(runtime.run(pixels.read(seen), threads=1))
        window = pixels.box.within(seen).slices
        predicted = _enlarged(coarse[None])[0, :, *window].numpy()
        offsets_xy = predicted[maps.OFFSET_X :] * maps.OFFSET_UNIT_PX
        foreground = predicted[maps.FOREGROUND] > 0
        sample.relabel(redraw_labels(sample, foreground, offsets_xy, task.plan.stain_weights))
        found = decode(coarse.numpy(), task.plan.reach_px, maps.RIDGE_FRACTIONS[0])
        return Candidates(found.labels[window], found.confidence, found.anchors_xy - margin)

    results = Parallel(n_jobs=-1, prefer="threads", return_as="generator")(
        map(delayed(redraw_sample), samples)
    )
    tracked = zip(task.progress.track("Redrawing labels", samples), results, strict=True)
    ignore_missed_cells(samples, [candidates for _, candidates in tracked])
