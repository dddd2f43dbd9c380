"""Which form of a network runs here: 8-bit integers, plain floats, or PyTorch's on a GPU."""

import os
import platform
import shutil
import threading
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Protocol

import cv2
import numpy as np

from somapoint.errors import InputError
from somapoint.methods.interface import Needs

if TYPE_CHECKING:
    import torch

INTEGERS, FLOATS, PYTORCH = ENGINES = ("int8", "fp32", "pytorch")
VARIABLE = "SOMAPOINT_ENGINE"
ANY_GPU = ("cuda", "mps")
#: OpenCV's numbers for AVX2 and for Arm's dot product, without which integers gain nothing.
_INTEGER_FEATURES = (11, 101)


class Engine(Protocol):
    def run(self, pixels: np.ndarray, threads: int) -> np.ndarray:
        """(maps, rows, columns) from (channels, height, width). Many threads may call it."""

    def run_batch(self, images: np.ndarray, threads: int) -> np.ndarray:
        """`run` for each of (images, channels, height, width)."""


class StoredNetwork:
    """One of a model's networks. Each form of it is loaded when it is first needed."""

    def __init__(
        self, weights: Mapping[str, bytes], name: str, as_module: Callable[[], torch.nn.Module]
    ) -> None:
        floats = weights[f"{name}.onnx"]
        self._stored = {FLOATS: floats, INTEGERS: weights.get(integer_file(name), floats)}
        self._as_module = as_module
        self._loaded: dict[str, Engine] = {}
        self._loading = threading.Lock()

    def on(self, engine: str) -> Engine:
        with self._loading:
            if engine not in self._loaded:
                self._loaded[engine] = self._load(engine)
            return self._loaded[engine]

    def _load(self, engine: str) -> Engine:
        if engine == PYTORCH:
            from somapoint.methods.torch_engine import TorchEngine  # PyTorch is slow to import.

            return TorchEngine(self._as_module())
        from somapoint.methods.runtime import Runtime

        return Runtime(self._stored[engine])


def integer_file(name: str) -> str:
    return f"{name}.int8.onnx"


def engine_for(gpus: tuple[str, ...] = ()) -> str:
    """The user's choice; or PyTorch if it has one of these kinds of GPU; or the CPU's best."""
    if chosen := os.environ.get(VARIABLE):
        if chosen not in ENGINES:
            raise InputError(
                VARIABLE, f'there is no engine "{chosen}"', f"Use {', '.join(ENGINES)}"
            )
        return chosen
    if any(map(_has_gpu, gpus)):
        return PYTORCH
    return INTEGERS if any(map(cv2.checkHardwareSupport, _INTEGER_FEATURES)) else FLOATS


def select_engine(needs: Needs) -> str | None:
    """Return the engine in which a method detects on this machine; None if it has no network."""
    engine = engine_for(needs.gpus)
    return engine if engine in needs.engines else next(iter(needs.engines), None)


def describe_device(needs: Needs) -> str:
    """Return a sentence on where a method will detect, and why."""
    engine, requested = select_engine(needs), os.environ.get(VARIABLE)
    if engine is None:
        return "Device: CPU."
    if engine_for(needs.gpus) == PYTORCH:
        device = "PyTorch's best" if requested else "GPU"
    else:
        device = "CPU"
    if requested:
        return f"Device: {device} ({engine}); {VARIABLE} is {requested}."
    has_no_gpu = needs.gpus and device == "CPU"
    return f"Device: {device} ({engine}){'; no usable GPU was found' if has_no_gpu else ''}."


@cache
def _has_gpu(kind: str) -> bool:
    """PyTorch is asked only where there can be one, as it takes seconds to import."""
    is_apple_silicon = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    if not (shutil.which("nvidia-smi") if kind == "cuda" else is_apple_silicon):
        return False
    from somapoint.training.devices import best_device

    return best_device().type == kind
