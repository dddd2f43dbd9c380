"""Mask R-CNN's entry points. It detects in PyTorch, on a GPU if there is one."""

from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from somapoint.methods.boxes.segmenter import BoxSegmenter, Detections
from somapoint.methods.engines import ANY_GPU, PYTORCH, engine_for
from somapoint.methods.ensemble.pretrained import starting_points
from somapoint.methods.fast.fitting import prepare_labels
from somapoint.methods.interface import Learned, Needs
from somapoint.methods.mask_rcnn.network import ENCODER, SIDE_MULTIPLE_PX, CellRcnn
from somapoint.training.devices import best_device, memory_layout
from somapoint.training.loop import seeded, train_network
from somapoint.training.plan import Plan
from somapoint.training.schedule import Schedule
from somapoint.training.task import TrainingTask
from somapoint.training.transfer import take_weights

NEEDS = Needs(gpus=ANY_GPU, engines=(PYTORCH,))
SCHEDULES = Schedule(
    steps=750,
    crops_per_step=2,
    crop_px=96,
    learning_rate=1e-3,
    pretrained_learning_rate=3e-4,
    fixed_statistics_share=0.25,
).by_effort()
_FILE = "network.safetensors"


def fit(task: TrainingTask) -> list[Learned]:
    start = starting_points({ENCODER: task.earlier_weights.get(_FILE)}, task)[ENCODER]
    prepare_labels(task)
    with seeded(task.recipe.seed):
        encoder_file = start if isinstance(start, Path) else None
        network = CellRcnn(task.plan.channels, task.plan.radius_px, encoder_file)
        if isinstance(start, bytes):
            take_weights(network, safetensors.torch.load(start))
        pretrained = network.backbone.encoder if encoder_file else network if start else None
        schedule = SCHEDULES[task.recipe.effort]
        train_network(network, network.loss, schedule, task, pretrained=pretrained)
    return [Learned(weights={_FILE: safetensors.torch.save(network.state_dict())})]


def load(plan: Plan, learned: Learned) -> BoxSegmenter:
    with seeded(0):
        network = CellRcnn(plan.channels, plan.radius_px).eval()
    device = best_device() if engine_for(ANY_GPU) == PYTORCH else torch.device("cpu")
    take_weights(network, safetensors.torch.load(learned.weights[_FILE]))
    network.to(device, memory_format=memory_layout(device))  # type: ignore[call-overload]

    def detect(pixels: np.ndarray, _threads: int) -> Detections:
        return network.detect(torch.from_numpy(pixels).to(device))

    return BoxSegmenter(detect, SIDE_MULTIPLE_PX, plan.reach_px)
