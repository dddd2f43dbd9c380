"""Fitting the grid to the cells, and training first YOLO and then the U-Net."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch.nn import functional

from somapoint.methods.boxes.geometry import boxes_of, centres_of, sizes_of
from somapoint.methods.fast.fitting import prepare_labels
from somapoint.methods.plain_unet import PlainUNet
from somapoint.methods.runtime import export_with_weights, stored_weights
from somapoint.methods.yolo_unet.crops import CROP_PX, crop, with_context
from somapoint.methods.yolo_unet.grid import ANCHOR_COUNT, Grid
from somapoint.methods.yolo_unet.yolo import FastYolo, yolo_loss
from somapoint.training.augment import Batch, Crops
from somapoint.training.loop import seeded, train_network
from somapoint.training.schedule import Schedule
from somapoint.training.task import TrainingTask
from somapoint.training.transfer import take_weights

YOLO_SCHEDULES = Schedule(
    steps=700,
    crops_per_step=3,
    crop_px=96,
    learning_rate=1e-3,
    mixes_precision=True,
    fixed_statistics_share=0.15,
).by_effort()
UNET_SCHEDULES = Schedule(
    steps=600, crops_per_step=8, crop_px=128, learning_rate=4e-3, mixes_precision=True
).by_effort()
YOLO_WIDTHS = (16, 32, 64, 128, 256, 512, 1024, 1024)
_UNET_WIDTHS = (8, 16, 32, 64)
#: They all divide YOLO's crops.
_SQUARES_PX = (32, 24, 16, 12, 8)
#: A square is no wider than a typical cell, and few cells share one.
_MAX_SQUARE_RADII, _MAX_SHARING = 2.0, 0.03
_SURVEYED_CROPS = 300
#: How far off YOLO's boxes are, as a share of their size.
_JITTER = 0.08


def fit(task: TrainingTask, earlier: Sequence[bytes | None]) -> tuple[Grid, list[bytes]]:
    """The grid, and the stored YOLO and U-Net. `earlier` holds the same two to continue from."""
    prepare_labels(task)
    effort, channels = task.recipe.effort, task.plan.channels
    random = np.random.default_rng(task.recipe.seed)
    survey = Crops(task.samples, task.plan, YOLO_SCHEDULES[effort].crop_px, random)
    boxes = [boxes_of(labels)[1] for labels in survey.draw_batch(_SURVEYED_CROPS).labels.numpy()]
    grid = fit_grid(boxes, task.plan.radius_px, task.recipe.seed)
    with seeded(task.recipe.seed):
        yolo, unet = (
            FastYolo(channels, grid.square_px, YOLO_WIDTHS),
            PlainUNet(channels, _UNET_WIDTHS),
        )
        for network, stored in zip((yolo, unet), earlier, strict=True):
            if stored:
                take_weights(network, stored_weights(stored))
        loss, transform = partial(yolo_loss, grid=grid), partial(_one_cell_each, random=random)
        train_network(yolo, loss, YOLO_SCHEDULES[effort], task, stage="Training YOLO")
        train_network(
            unet,
            _mask_loss,
            UNET_SCHEDULES[effort],
            task,
            transform=transform,
            stage="Training the U-Net",
        )
    return grid, [export_with_weights(network, channels) for network in (yolo, unet)]


def fit_grid(boxes_by_crop: Sequence[np.ndarray], radius_px: float, seed: int) -> Grid:
    def sharing(square_px: int) -> float:
        """The share of the cells that lie in a square with another."""
        squares = [centres_of(boxes) // square_px for boxes in boxes_by_crop]
        counts = np.concatenate([np.unique(s, axis=0, return_counts=True)[1] for s in squares])
        return counts[counts > 1].sum() / max(counts.sum(), 1)

    fitting = (
        side_px
        for side_px in _SQUARES_PX
        if side_px <= _MAX_SQUARE_RADII * radius_px and sharing(side_px) <= _MAX_SHARING
    )
    # A range of typical sizes keeps five clusters defined, however few and alike the cells.
    typical_px = np.outer(np.geomspace(1.5, 2.5, ANCHOR_COUNT), (radius_px, radius_px))
    sizes_px = np.concatenate([typical_px, *map(sizes_of, boxes_by_crop)])
    clusters = KMeans(ANCHOR_COUNT, random_state=seed).fit(np.log(sizes_px))
    anchors_px = np.exp(clusters.cluster_centers_).round(1)
    return Grid(next(fitting, _SQUARES_PX[-1]), anchors_px[anchors_px.prod(axis=1).argsort()])


def _one_cell_each(batch: Batch, random: np.random.Generator) -> Batch:
    """Of each crop, two cells in boxes that are a little off. Only that cell is foreground."""
    crops = []
    arrays = (tensor.cpu().numpy() for tensor in (batch.pixels, batch.labels, batch.known))
    for pixels, labels, known in zip(*arrays, strict=True):
        ids, boxes = boxes_of(labels)
        for row in random.permutation(len(ids))[:2]:
            box = boxes[row] + np.tile(sizes_of(boxes[row]), 2) * random.normal(0, _JITTER, 4)
            planes = np.array([labels == ids[row], known, *pixels], np.float32)
            crops.append(crop(planes, with_context(box)))
    stack = np.stack(crops or [np.zeros((2 + batch.pixels.shape[1], CROP_PX, CROP_PX), np.float32)])
    tensor = torch.from_numpy(stack).to(batch.pixels.device)
    return Batch(tensor[:, 2:], (tensor[:, 0] > 0.5).int(), tensor[:, 1] > 0.5)


def _mask_loss(logits: torch.Tensor, batch: Batch) -> torch.Tensor:
    true, known = batch.labels.float(), batch.known.float()
    chances = logits[:, 0].sigmoid() * known
    dice = (2 * (chances * true).sum() + 1) / (chances.sum() + true.sum() + 1)
    surprise = functional.binary_cross_entropy_with_logits(logits[:, 0], true, known)
    return 0.5 * surprise + 0.5 * (1 - dice)
