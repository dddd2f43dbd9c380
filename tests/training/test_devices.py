import shutil

import pytest
import torch

from somapoint.training import devices


@pytest.mark.parametrize(
    ("cuda_version", "nvidia_smi", "expected"),
    [(None, "nvidia-smi.exe", "without CUDA"), (None, None, "no GPU"), ("13.0", None, "no GPU")],
)
def test_a_cpu_only_pytorch_beside_an_nvidia_card_is_named(
    monkeypatch, cuda_version, nvidia_smi, expected
):
    monkeypatch.setattr(devices, "best_device", lambda: torch.device("cpu"))
    monkeypatch.setattr(torch.version, "cuda", cuda_version)
    monkeypatch.setattr(shutil, "which", lambda name: nvidia_smi)
    assert expected in devices.device_name()
