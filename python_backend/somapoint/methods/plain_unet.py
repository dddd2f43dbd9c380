"""Ronneberger's U-Net, with padded convolutions and batch normalisation."""

from collections.abc import Sequence
from itertools import count, pairwise, takewhile

import torch
from torch import nn
from torch.nn import functional

from somapoint.methods.runtime import stored_weights
from somapoint.training.transfer import take_weights


class PlainUNet(nn.Module):
    """One logit for each pixel. Each width after the first halves the height and the width."""

    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(_twice(*pair) for pair in pairwise((channels, *widths)))
        rising = list(pairwise(reversed(widths)))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, stride=2) for pair in rising)
        self.up = nn.ModuleList(_twice(2 * width, width) for _, width in rising)
        self.head = nn.Conv2d(widths[0], 1, 1)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for down in self.down:
            skips.append(down(functional.max_pool2d(skips[-1], 2) if skips else pixels))
        features = skips.pop()
        for widen, up in zip(self.widen, self.up, strict=True):
            features = up(torch.cat([skips.pop(), widen(features)], dim=1))
        return self.head(features)


def load_unet(stored: bytes) -> PlainUNet:
    """Rebuild the network that `export_with_weights` stored, with its own widths."""
    weights = stored_weights(stored)
    levels = takewhile(weights.__contains__, (f"down.{depth}.0.weight" for depth in count()))
    kernels = [weights[name] for name in levels]
    network = PlainUNet(kernels[0].shape[1], [len(kernel) for kernel in kernels])
    take_weights(network, weights)
    return network


def _twice(before: int, width: int) -> nn.Module:
    return nn.Sequential(*normalised(before, width), *normalised(width, width))


def normalised(before: int, width: int, leak: float = 0) -> list[nn.Module]:
    """A 3 x 3 convolution, its normalisation and its activation."""
    return [
        nn.Conv2d(before, width, 3, padding=1, bias=False),
        nn.BatchNorm2d(width),
        nn.LeakyReLU(leak, inplace=True) if leak else nn.ReLU(inplace=True),
    ]
