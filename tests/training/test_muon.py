import pytest
import torch

from somapoint.training.muon import Muon, _orthogonalise, _orthogonalise_padded


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_step_is_downhill_and_about_as_long_in_every_direction(layout):
    gradient = torch.randn(8, 8, 3, 3, generator=torch.Generator().manual_seed(0))
    gradient *= torch.logspace(0, -1.3, 8)[:, None, None, None]
    kernel = torch.zeros(8, 8, 3, 3).to(memory_format=layout).requires_grad_()
    (kernel * gradient).sum().backward()
    optimiser = Muon([kernel])
    optimiser.param_groups[0]["lr"] = 1
    optimiser.step()
    left, _, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
    lengths = -(left.T @ kernel.flatten(1) @ right.T).diagonal()
    assert lengths.min() > 0.6 and lengths.max() < 1.3


def test_the_padded_batch_of_a_gpu_gives_each_matrix_its_own_result():
    generator = torch.Generator().manual_seed(0)
    matrices = [torch.randn(1, *shape, generator=generator) for shape in ((8, 72), (16, 32))]
    for matrix, actual in zip(matrices, _orthogonalise_padded(matrices), strict=True):
        torch.testing.assert_close(actual, _orthogonalise(matrix)[0], atol=1e-4, rtol=0)
