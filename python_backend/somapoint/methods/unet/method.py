"""The original U-Net's entry points."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from somapoint.methods.bodies import BodySegmenter
from somapoint.methods.engines import ANY_GPU, FLOATS, PYTORCH, StoredNetwork, engine_for
from somapoint.methods.interface import Learned, Needs
from somapoint.training.plan import Plan
from somapoint.training.task import TrainingTask

if TYPE_CHECKING:
    import torch

NEEDS = Needs(gpus=ANY_GPU, engines=(FLOATS, PYTORCH))
FILE = "unet.onnx"


def fit(task: TrainingTask) -> list[Learned]:
    from somapoint.methods.unet import fitting  # Detecting does without PyTorch's slow import.

    return [Learned(weights={FILE: fitting.fit(task, task.earlier_weights.get(FILE))})]


def load(plan: Plan, learned: Learned) -> BodySegmenter:
    network = StoredNetwork(learned.weights, "unet", partial(load_module, learned.weights[FILE]))

    def body_and_no_contact(pixels: np.ndarray, threads: int) -> np.ndarray:
        body = expit(network.on(engine_for(ANY_GPU)).run(pixels, threads)[0])
        return np.stack([body, np.zeros_like(body)])

    return BodySegmenter(body_and_no_contact, plan)


def load_module(stored: bytes) -> torch.nn.Module:
    from somapoint.methods.plain_unet import load_unet  # PyTorch is slow to import.

    return load_unet(stored)
