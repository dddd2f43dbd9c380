"""Muon (Jordan et al., 2024): momentum whose every direction is given about the same length.

PyTorch's own takes no convolution kernels, and works in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch

_MOMENTUM, _WEIGHT_DECAY = 0.9, 0.05
#: The published polynomial in x, x³ and x⁵ that drives singular values towards 1.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315
_ROUNDS = 4


def is_hidden_kernel(weights: torch.Tensor) -> bool:
    """Layers that read pixels or give maps have too few channels for Muon to help."""
    return weights.ndim == 4 and min(weights.shape[:2]) >= 8


class Muon(torch.optim.Optimizer):
    def __init__(self, kernels: Iterable[torch.Tensor]) -> None:
        super().__init__(kernels, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            kernels = group["params"]
            directions = [self._update_momentum(kernel) for kernel in kernels]
            # A GPU gains from one padded batch, where a CPU would only multiply the padding.
            updates = (
                _orthogonalise_padded(directions)
                if kernels[0].is_cuda
                else map(_orthogonalise, directions)
            )
            for kernel, update in zip(kernels, updates, strict=True):
                weights = kernel.permute(0, 2, 3, 1)
                change = update.view(weights.shape).add(weights, alpha=_WEIGHT_DECAY)
                weights.sub_(change.mul_(group["lr"]))

    def _update_momentum(self, kernel: Any) -> torch.Tensor:
        """Return the Nesterov direction as a (1, output channels, inputs) matrix."""
        state = self.state[kernel]
        if not state:
            state["momentum"] = torch.zeros_like(kernel)
        state["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM)
        # In this order, a channels-last kernel is a matrix without being copied.
        return kernel.grad.lerp(state["momentum"], _MOMENTUM).permute(0, 2, 3, 1).flatten(1)[None]


def _orthogonalise(matrices: torch.Tensor) -> torch.Tensor:
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(_ROUNDS):
        gram = matrices @ matrices.mT
        higher = torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        matrices = torch.baddbmm(matrices, higher, matrices, beta=_LINEAR)
    return matrices


def _orthogonalise_padded(matrices: list[torch.Tensor]) -> list[torch.Tensor]:
    """Rows and columns of zeros stay zero in the iteration, and change no other entry."""
    shapes = [matrix.shape[1:] for matrix in matrices]
    padded = matrices[0].new_zeros(len(shapes), *map(max, zip(*shapes, strict=True)))
    windows = [(index, slice(rows), slice(columns)) for index, (rows, columns) in enumerate(shapes)]
    for window, matrix in zip(windows, matrices, strict=True):
        padded[window] = matrix[0]
    padded = _orthogonalise(padded)
    return [padded[window] for window in windows]
