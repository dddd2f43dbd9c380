"""Tiny YOLOv2 for one class, and its loss."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torchvision.ops import box_iou

from somapoint.methods.boxes.geometry import boxes_of
from somapoint.methods.plain_unet import normalised
from somapoint.methods.runtime import stored_weights
from somapoint.methods.yolo_unet.grid import (
    ANCHOR_COUNT,
    OBJECTNESS,
    STRIDE_PX,
    VALUES_PER_ANCHOR,
    Grid,
)
from somapoint.training.augment import Batch
from somapoint.training.transfer import take_weights

_HALVINGS, _LEAK = 5, 0.1
#: A box that overlaps a cell this well is not punished, though another answers for that cell.
_FORGIVEN_IOU = 0.6
_PLACE_WEIGHT, _SIZE_WEIGHT = 2.0, 4.0


class FastYolo(nn.Module):
    """Gives (images, anchors, rows, columns, values). Sides must be multiples of `square_px`."""

    def __init__(self, channels: int, square_px: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.square_px = square_px
        layers: list[nn.Module] = []
        for depth, (before, width) in enumerate(pairwise((channels, *widths))):
            convolution, normalisation, activation = normalised(before, width, _LEAK)
            # Pooling before the activation gives the same values for a quarter of the work.
            layers += [convolution, normalisation, *_pooling(depth), activation]
        self.body = nn.Sequential(*layers)
        self.head = nn.Conv2d(widths[-1], ANCHOR_COUNT * VALUES_PER_ANCHOR, 1)
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            # Nearly every anchor is empty.
            self.head.get_parameter("bias").zero_()[OBJECTNESS::VALUES_PER_ANCHOR] = -4.0

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        rows, columns = (side // self.square_px for side in pixels.shape[2:])
        enlarged = functional.interpolate(
            pixels, (rows * STRIDE_PX, columns * STRIDE_PX), mode="bilinear"
        )
        values = self.head(self.body(enlarged))
        by_anchor = values.reshape(-1, ANCHOR_COUNT, VALUES_PER_ANCHOR, rows, columns)
        return by_anchor.permute(0, 1, 3, 4, 2)


def load_yolo(stored: bytes, channels: int, square_px: int) -> FastYolo:
    """Rebuild the network that `export_with_weights` stored, with its own widths."""
    weights = stored_weights(stored)
    kernels = {
        int(name.split(".")[1]): tensor
        for name, tensor in weights.items()
        if name.startswith("body.") and tensor.ndim == 4
    }
    network = FastYolo(channels, square_px, [len(kernels[index]) for index in sorted(kernels)])
    take_weights(network, weights)
    return network


class _PoolInPlace(nn.Module):
    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return functional.max_pool2d(features, 2, stride=1, padding=1)[..., 1:, 1:]


def _pooling(depth: int) -> list[nn.Module]:
    if depth == _HALVINGS:
        return [_PoolInPlace()]
    return [nn.MaxPool2d(2)] if depth < _HALVINGS else []


def yolo_loss(predicted: torch.Tensor, batch: Batch, grid: Grid) -> torch.Tensor:
    labels_by_crop, known_by_crop = batch.labels.cpu().numpy(), batch.known.cpu().numpy()
    losses = [
        _crop_loss(values, labels, known, grid)
        for values, labels, known in zip(predicted, labels_by_crop, known_by_crop, strict=True)
    ]
    return torch.stack(losses).mean()


def _crop_loss(
    values: torch.Tensor, labels: np.ndarray, known: np.ndarray, grid: Grid
) -> torch.Tensor:
    boxes = boxes_of(labels)[1]
    slots, wanted = grid.encode(boxes)
    middle = grid.square_px // 2
    weight = np.tile(
        known[middle :: grid.square_px, middle :: grid.square_px], (ANCHOR_COUNT, 1, 1)
    )
    if len(boxes):
        guesses = grid.decode(values.detach().cpu().numpy())[0]
        ious = box_iou(torch.from_numpy(guesses).float(), torch.from_numpy(boxes))
        weight &= (ious.amax(dim=1) < _FORGIVEN_IOU).numpy().reshape(weight.shape)
    is_cell = np.zeros_like(weight)
    is_cell[*slots.T] = True
    presence, weights, targets = (
        torch.from_numpy(array).to(values.device, torch.float32)
        for array in (is_cell, weight | is_cell, wanted)
    )
    answers = values[*torch.from_numpy(slots.T).to(values.device)]
    return (
        functional.binary_cross_entropy_with_logits(
            values[..., OBJECTNESS], presence, weights, reduction="sum"
        )
        + _PLACE_WEIGHT * (answers[:, :2].sigmoid() - targets[:, :2]).abs().sum()
        + _SIZE_WEIGHT
        * functional.smooth_l1_loss(answers[:, 2:4], targets[:, 2:], reduction="sum", beta=0.2)
    )
