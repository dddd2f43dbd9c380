"""The ensemble's real encoders, which the other tests replace with a miniature one."""

import pytest
import torch

from somapoint.methods.ensemble.members import MEMBERS
from somapoint.methods.ensemble.network import MemberNetwork
from somapoint.methods.quantising import quantised
from somapoint.methods.runtime import Runtime, export_network

# Copied on import, before the package's fixture patches it.
REAL_MEMBERS = dict(MEMBERS)


@pytest.mark.parametrize("name", REAL_MEMBERS)
def test_each_encoder_fits_the_decoder(name):
    # The meta device checks shapes without initialising hundreds of megabytes of weights.
    with torch.device("meta"):
        maps = MemberNetwork(REAL_MEMBERS[name], 3)(torch.empty(2, 3, 64, 96))
    assert maps.shape == (2, 2, 64, 96)


def test_a_densely_connected_member_exports_and_quantises():
    torch.manual_seed(0)
    network, pixels = MemberNetwork(REAL_MEMBERS["densenet121"], 3).eval(), torch.rand(1, 3, 64, 96)
    with torch.no_grad():
        expected = network(pixels).numpy()
    exported = export_network(network, 3)
    assert Runtime(exported).run_batch(pixels.numpy(), 1) == pytest.approx(expected, abs=1e-4)
    integers = Runtime(quantised(exported, [pixels.numpy()], is_pretrained=True))
    assert integers.run_batch(pixels.numpy(), 1) == pytest.approx(expected, abs=0.02)
