"""A member's stored network, run on the best device."""

import hashlib
from collections import OrderedDict
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from somapoint.methods.engines import ANY_GPU, StoredNetwork, engine_for

if TYPE_CHECKING:
    import torch


class MemberRunner:
    """Loaded at its first run. With `remembered_bytes`, it answers a repeated window at once."""

    def __init__(
        self, name: str, weights: Mapping[str, bytes], channels: int, remembered_bytes: int = 0
    ) -> None:
        as_module = partial(_module, name, weights[f"{name}.onnx"], channels)
        self.network = StoredNetwork(weights, name, as_module)
        self.name, self._remembered_bytes = name, remembered_bytes
        self._remembered: OrderedDict[tuple[object, ...], np.ndarray] = OrderedDict()

    def run(self, pixels: np.ndarray, threads: int) -> np.ndarray:
        if not self._remembered_bytes:
            return self._predict(pixels, threads)
        key = (hashlib.sha256(pixels.tobytes()).digest(), pixels.shape)
        if key not in self._remembered:
            while sum(maps.nbytes for maps in self._remembered.values()) > self._remembered_bytes:
                self._remembered.popitem(last=False)
            self._remembered[key] = self._predict(pixels, threads)
        return self._remembered[key]

    def _predict(self, pixels: np.ndarray, threads: int) -> np.ndarray:
        return self.network.on(engine_for(ANY_GPU)).run(pixels, threads)


def _module(name: str, stored: bytes, channels: int) -> torch.nn.Module:
    from somapoint.methods.ensemble.network import stored_member  # PyTorch is slow to import.

    return stored_member(name, stored, channels)
