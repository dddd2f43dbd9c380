"""A U-Net that does its work at half resolution and below."""

from collections.abc import Mapping
from itertools import pairwise

import safetensors.torch
import torch
from torch import nn
from torch.nn import functional

from somapoint.methods.fast.maps import MAP_COUNT
from somapoint.training.transfer import take_weights

WEIGHTS_FILE = "network.safetensors"
_WIDTHS = (16, 32, 64, 96)


class FastNetwork(nn.Module):
    """Gives the maps of `maps.py` at half resolution. Height and width are multiples of 16."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        # A second convolution at the finest level would add an eighth to the work, and no accuracy.
        self.down = nn.ModuleList([_convolution(channels, _WIDTHS[0], 4, 2)])
        self.down.extend(
            nn.Sequential(_convolution(finer, width, stride=2), _convolution(width, width))
            for finer, width in pairwise(_WIDTHS)
        )
        self.narrow = nn.ModuleList(
            nn.Conv2d(deeper, width, 1, bias=False) for width, deeper in pairwise(_WIDTHS)
        )
        self.up = nn.ModuleList(_convolution(width, width) for width in _WIDTHS[:-1])
        self.head = nn.Conv2d(_WIDTHS[0], MAP_COUNT, 1)
        with torch.no_grad():
            # Most pixels are background, and far fewer are centres.
            self.head.weight.mul_(0.5)
            self.head.get_parameter("bias").copy_(torch.tensor([-1.0, -3, 0, 0]))

    def with_weights(self, stored: Mapping[str, bytes]) -> FastNetwork:
        take_weights(self, safetensors.torch.load(stored[WEIGHTS_FILE]))
        return self

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        skips = []
        for down in self.down:
            pixels = down(pixels)
            skips.append(pixels)
        features = skips.pop()
        for narrow, up in zip(reversed(self.narrow), reversed(self.up), strict=True):
            features = up(skips.pop() + functional.interpolate(narrow(features), scale_factor=2.0))
        return self.head(features)


def _convolution(before: int, after: int, kernel_px: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(before, after, kernel_px, stride, padding=1, bias=False),
        nn.BatchNorm2d(after),
        nn.ReLU(inplace=True),
    )
