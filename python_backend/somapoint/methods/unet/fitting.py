"""Training the original U-Net on cells that a line of background divides."""

from functools import partial

import numpy as np
import torch
from scipy.ndimage import find_objects
from torch.nn import functional

from somapoint.labels.sample import distance_to
from somapoint.labels.three_class import BODY, three_class_mask
from somapoint.methods.fast.fitting import prepare_labels
from somapoint.methods.plain_unet import PlainUNet
from somapoint.methods.runtime import export_with_weights, stored_weights
from somapoint.training.augment import Batch
from somapoint.training.loop import seeded, train_network
from somapoint.training.schedule import Schedule
from somapoint.training.task import TrainingTask
from somapoint.training.transfer import take_weights

SCHEDULES = Schedule(
    steps=500,
    crops_per_step=4,
    crop_px=64,
    learning_rate=1e-3,
    mixes_precision=True,
    fixed_statistics_share=0.2,
).by_effort()
WIDTHS = (64, 128, 256, 512, 1024)
_GAP_PX = 2
#: The paper's w0. Its sigma of 5 px was for cells several times the size of ours.
_BORDER_WEIGHT, _SIGMA_RADII = 10.0, 0.25


def fit(task: TrainingTask, earlier: bytes | None) -> bytes:
    prepare_labels(task)
    with seeded(task.recipe.seed):
        network = PlainUNet(task.plan.channels, WIDTHS)
        if earlier:
            take_weights(network, stored_weights(earlier))
        loss = partial(_loss, sigma_px=max(_SIGMA_RADII * task.plan.radius_px, _GAP_PX))
        train_network(network, loss, SCHEDULES[task.recipe.effort], task)
    return export_with_weights(network, task.plan.channels)


def _loss(logits: torch.Tensor, batch: Batch, sigma_px: float) -> torch.Tensor:
    crops = batch.labels.cpu().numpy()
    bodies = [labels * (three_class_mask(labels, _GAP_PX) == BODY) for labels in crops]
    weights = np.stack([border_weights(labels, sigma_px) for labels in bodies])
    true, weight = (
        torch.from_numpy(array).to(logits.device, torch.float32)
        for array in (np.stack(bodies) > 0, weights)
    )
    return functional.binary_cross_entropy_with_logits(logits[:, 0], true, weight * batch.known)


def border_weights(labels: np.ndarray, sigma_px: float) -> np.ndarray:
    """1, and more on background that is near two cells (the U-Net paper's equation 2)."""
    nearest_px, second_px = np.full((2, *labels.shape), np.inf, np.float32)
    margin_px = round(4 * sigma_px)
    for label, window in enumerate(find_objects(labels), 1):
        if window:
            near = tuple(slice(max(s.start - margin_px, 0), s.stop + margin_px) for s in window)
            distance_px = distance_to(labels[near] == label)
            second_px[near] = np.minimum(second_px[near], np.maximum(nearest_px[near], distance_px))
            nearest_px[near] = np.minimum(nearest_px[near], distance_px)
    closeness = np.exp(-0.5 * np.square((nearest_px + second_px) / sigma_px))
    return 1 + _BORDER_WEIGHT * closeness * (labels == 0)
