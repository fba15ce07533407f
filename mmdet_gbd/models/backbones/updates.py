"""Training a transformer by low-rank updates (LoRA; Hu et al., 2021), so that what it has learnt fits a small file."""

import math
from collections.abc import Mapping, MutableMapping

import torch
from torch import Tensor, nn
from torch.nn import functional

_DOWN, _UP = "update_down", "update_up"


class UpdatedLinear(nn.Module):
    """A frozen linear layer, under its own names, whose weight has a trained product of two thin matrices added."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        bound = 1 / math.sqrt(layer.in_features)
        self.update_down = nn.Parameter(torch.empty(rank, layer.in_features).uniform_(-bound, bound))
        self.update_up = nn.Parameter(torch.zeros(layer.out_features, rank))

    def forward(self, values: Tensor) -> Tensor:
        # Adding the product to the weight first would make the backward pass compute a whole weight's gradient.
        update = functional.linear(functional.linear(values, self.update_down), self.update_up)
        return functional.linear(values, self.weight, self.bias) + update


def add_updates(model: nn.Module, rank: int) -> None:
    """Give each linear layer an update, in place."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Linear):
            parent, _, child = name.rpartition(".")
            setattr(model.get_submodule(parent), child, UpdatedLinear(layer, rank))


def updates_in(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key: value for key, value in weights.items() if key.endswith((_DOWN, _UP))}


def fold_updates(weights: MutableMapping[str, Tensor], prefix: str) -> None:
    """Add the updates under `prefix` to their layers' weights, in place, so that plain layers give the same results."""
    for layer in [key.removesuffix(_UP) for key in weights if key.startswith(prefix) and key.endswith(_UP)]:
        weights[f"{layer}weight"] = weights[f"{layer}weight"] + weights.pop(layer + _UP) @ weights.pop(layer + _DOWN)
