"""Training the members one after another, and then their filters."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from joblib import cpu_count

from somapoint.digests import compute_cache_key
from somapoint.images.scaling import ScaledArray
from somapoint.labels.three_class import contact_width_px
from somapoint.methods.engines import integer_file
from somapoint.methods.ensemble.filter_fitting import fit_filter
from somapoint.methods.ensemble.iou_filter import MIN_IOU
from somapoint.methods.ensemble.members import MEMBERS, members_named
from somapoint.methods.ensemble.network import MemberNetwork, convert_to_classes, stored_member
from somapoint.methods.ensemble.pretrained import Start, origin, starting_points
from somapoint.methods.ensemble.runner import MemberRunner
from somapoint.methods.ensemble.stitching import Stitcher
from somapoint.methods.fast.fitting import refine_labels
from somapoint.methods.interface import Learned, Tuned
from somapoint.methods.quantising import example_batches, quantised
from somapoint.methods.runtime import export_network, export_with_weights, stored_weights
from somapoint.methods.windows import Windows
from somapoint.training.checkpoints import Checkpoints
from somapoint.training.devices import device_name
from somapoint.training.loop import Transform, estimate_training_s, seeded, train_network
from somapoint.training.schedule import Convergence, Schedule
from somapoint.training.task import TrainingTask
from somapoint.training.transfer import take_weights

_PUBLISHED = Schedule(
    steps=35_000,
    crops_per_step=16,
    crop_px=224,
    learning_rate=1e-4,
    weight_decay=0,
    recolours=True,
    mixes_precision=True,
    convergence=Convergence(every_steps=500, batches=16, patience=8),
)
# In hundreds of steps, weights that start from nothing get nowhere at the published rate.
_SHORTENED = replace(
    _PUBLISHED, learning_rate=1e-3, pretrained_learning_rate=1e-4, fixed_statistics_share=0.25
)
SCHEDULES = {
    "quick": replace(_SHORTENED, steps=450, crops_per_step=2, convergence=Convergence(75, 8, 3)),
    "standard": replace(
        _SHORTENED, steps=3000, crops_per_step=4, convergence=Convergence(200, 16, 4)
    ),
    "thorough": _PUBLISHED,
}
#: A thinner line is hardly learned, and touching cells merge.
_MIN_CONTACT_PX = 4
_EXAMPLE_BATCHES, _CROPS_EACH = 24, 2


def fit(task: TrainingTask) -> Tuned:
    starts, schedule = _starts(task), SCHEDULES[task.recipe.effort]
    checkpoints = Checkpoints(task)
    keys = {
        name: f"{name}-{_compute_member_key(schedule, start)}" for name, start in starts.items()
    }
    waiting = [name for name in starts if not checkpoints.has(f"{keys[name]}.onnx")]
    if len(waiting) < len(starts):
        task.progress.note(f"Resuming: {len(starts) - len(waiting)} member(s) are trained already.")
    _announce_duration(waiting, schedule, task)
    if task.recipe.synthesis == "refined":
        checkpoints.relabel(partial(refine_labels, task))
    for name in waiting:
        network, steps = train_member(name, starts[name], schedule, task)
        checkpoints.write(f"{keys[name]}.json", json.dumps(steps).encode())
        checkpoints.write(integer_file(keys[name]), quantise_member(name, network, task))
        checkpoints.write(f"{keys[name]}.onnx", network)
    weights = {f"{name}.onnx": checkpoints.read(f"{key}.onnx") for name, key in keys.items()}
    weights |= {integer_file(n): checkpoints.read(integer_file(key)) for n, key in keys.items()}
    members = {
        name: {"start": origin(start), "steps": json.loads(checkpoints.read(f"{keys[name]}.json"))}
        for name, start in starts.items()
    }
    tuned = _with_filters(Learned({"members": members}, weights), task)
    checkpoints.finish()
    return tuned


def _compute_member_key(schedule: Schedule, start: Start) -> str:
    """A file of starting weights counts by its content."""
    return compute_cache_key(schedule, start.read_bytes() if isinstance(start, Path) else start)


def _starts(task: TrainingTask) -> dict[str, Start]:
    recipe = task.recipe
    earlier = {name: task.earlier_weights.get(f"{name}.onnx") for name in MEMBERS}
    usual = [name for name in MEMBERS if earlier[name]] or list(MEMBERS)
    names = members_named(recipe.members, "--members") or usual
    return starting_points({name: earlier[name] for name in names}, task)


def _announce_duration(names: Sequence[str], schedule: Schedule, task: TrainingTask) -> None:
    total_s = 0.0
    for name in task.progress.track("Timing the networks", names):
        with seeded(0):
            network = MemberNetwork(MEMBERS[name], task.plan.channels)
        total_s += estimate_training_s(
            network.unet, network.loss, schedule, task, _create_transform(task)
        )
    if names:
        minutes = math.ceil(total_s / 60)
        duration = f"{minutes} minute(s)" if minutes < 120 else f"{minutes / 60:.0f} hours"
        task.progress.note(
            f"Training on {device_name()}. The networks will take about {duration}, or less if "
            "they converge early. If training is stopped, the same command keeps the finished ones."
        )


def train_member(
    name: str, start: Start, schedule: Schedule, task: TrainingTask
) -> tuple[bytes, int]:
    """The stored network and its number of steps. They do not depend on the other members."""
    seed = (task.recipe.seed * len(MEMBERS) + list(MEMBERS).index(name)) % 2**32
    with seeded(seed):
        encoder_file = start if isinstance(start, Path) else None
        network = MemberNetwork(MEMBERS[name], task.plan.channels, encoder_file)
        if isinstance(start, bytes):
            take_weights(network, stored_weights(start))
        steps = train_network(
            network.unet,
            network.loss,
            schedule,
            replace(task, recipe=replace(task.recipe, seed=seed)),
            transform=_create_transform(task),
            pretrained=network.unet.encoder if encoder_file else network.unet if start else None,
            stage=f"Training {name}",
        )
    return export_with_weights(network.eval(), task.plan.channels), steps


def quantise_member(name: str, stored: bytes, task: TrainingTask) -> bytes:
    stage, channels = f"Converting {name} to integers", task.plan.channels
    task.progress.update(stage, 0, 1)
    with seeded(0):
        network = stored_member(name, stored, channels)
    examples = example_batches(task, _EXAMPLE_BATCHES, _CROPS_EACH)
    integers = quantised(export_network(network, channels), examples, is_pretrained=True)
    task.progress.update(stage, 1, 1)
    return integers


def _create_transform(task: TrainingTask) -> Transform:
    contact_px = max(contact_width_px(task.plan.radius_px), _MIN_CONTACT_PX)
    return partial(convert_to_classes, contact_px=contact_px)


def _with_filters(networks: Learned, task: TrainingTask) -> Tuned:
    """A filter for each member alone, as the paper scores them, and one for their mean."""
    names, windows = list(networks.settings["members"]), Windows()
    regions = [ScaledArray(sample.pixels) for sample in task.held_back]
    means = [np.zeros((2, *region.box.shape), np.float32) for region in regions]
    weights, rules = dict(networks.weights), {}
    for name in task.progress.track("Fitting the IoU filters", [*names, "ensemble"]):
        maps = means
        if name in names:
            runner = MemberRunner(name, weights, task.plan.channels)
            stitcher = Stitcher(runner.run, windows)
            maps = [stitcher.maps(region, region.box, cpu_count()) for region in regions]
            for mean, own in zip(means, maps, strict=True):
                mean += own / len(names)
        iou_filter, rules[name], scores = fit_filter(
            maps, task.held_back, task.plan, task.recipe.seed
        )
        weights[f"{name}.filter.json"] = iou_filter.to_bytes()
    stored_windows = {"side_px": windows.side_px, "stride_px": windows.stride_px}
    settings = networks.settings | {"windows": stored_windows, "split_rules": rules}
    return Tuned(Learned(settings, weights), MIN_IOU, scores)
