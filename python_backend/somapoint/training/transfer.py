"""Starting a network from another's weights."""

from collections.abc import Mapping

import torch

from somapoint.errors import InputError


def take_weights(network: torch.nn.Module, weights: Mapping[str, torch.Tensor]) -> None:
    """The other network may have had another number of input channels."""
    taken = {}
    for name, own in network.state_dict().items():
        given = weights.get(name)
        if name.endswith("num_batches_tracked"):
            given = own
        elif given is not None and given.ndim == 4 and given.shape[1] != own.shape[1]:
            # Scaled cells are bright in any stain, so the response to grey is what carries over.
            given = (given.sum(dim=1, keepdim=True) / own.shape[1]).repeat(1, own.shape[1], 1, 1)
        if given is None or given.shape != own.shape:
            raise InputError("The model", f"has no fitting weights for {name}", "Train a new one")
        taken[name] = given
    network.load_state_dict(taken)
