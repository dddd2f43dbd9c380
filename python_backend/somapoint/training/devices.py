"""Where PyTorch runs, and how."""

import shutil

import torch


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def device_name() -> str:
    kind = best_device().type
    if kind != "cpu":
        return kind.upper()
    # PyPI's build for Windows has no CUDA, whatever card the machine has.
    if torch.version.cuda is None and shutil.which("nvidia-smi"):
        return "the CPU, as this PyTorch was built without CUDA (the README shows how to get it)"
    return "the CPU, as PyTorch finds no GPU"


def memory_layout(device: torch.device) -> torch.memory_format:
    """Channels-last is a third quicker on CPUs; Apple's backend has had faults with it."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def mixed_precision(device: torch.device) -> bool:
    return device.type == "cuda"
