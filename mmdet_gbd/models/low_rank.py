"""Fast R-CNN's truncated SVD of the fully connected layers.

A compressed checkpoint keeps every key and shape: each weight holds the product of its two factors, so any loader gives
the same detections. The factors lie beside the weights, under `low_rank`, for the loaders that want the speed.
"""

import re
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdet_gbd.errors import GBDError

Factors = dict[str, tuple[Tensor, Tensor]]  # By layer name: (out, rank) and (rank, in).

_HIDDEN_LAYER = re.compile(r"(roi_head\..*fcs\.\d+)\.weight")  # `FCTail`'s, and `ConvFCBBoxHead`'s `shared_fcs` etc.


def factorise(weights: Mapping[str, Tensor], keep: float) -> Factors:
    """The best factors with the share `keep` of the singular values, for each hidden layer that they make cheaper."""
    factors = {}
    for key, weight in weights.items():
        if (found := _HIDDEN_LAYER.fullmatch(key)) and weight.dim() == 2:
            rank = max(1, round(keep * min(weight.shape)))
            if rank * sum(weight.shape) < weight.numel():
                left, values, right = torch.linalg.svd(weight.float(), full_matrices=False)
                factors[found[1]] = (left[:, :rank].clone(), values[:rank, None] * right[:rank])
    return factors


class LowRankLinear(nn.Linear):
    """A layer that, at inference, multiplies by the two factors of its weight. Its state dict is `nn.Linear`'s."""

    up: Tensor
    down: Tensor

    def __init__(self, layer: nn.Linear, up: Tensor, down: Tensor) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias = layer.weight, layer.bias
        self.register_buffer("up", up.to(layer.weight).contiguous(), persistent=False)
        self.register_buffer("down", down.to(layer.weight).contiguous(), persistent=False)
        self.train(layer.training)

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            return super().forward(features)
        return F.linear(F.linear(features, self.down), self.up, self.bias)


def use_factors(model: nn.Module, checkpoint: Mapping[str, Any], name: str) -> None:
    """Make a model that is about to be tested use the factors of its checkpoint `name`, if that has any."""
    layers = dict(model.named_modules())
    for path, (up, down) in checkpoint.get("low_rank", {}).items():
        if (layer := layers.get(path)) is None:  # The config leaves out a part, such as the screen.
            continue
        if not isinstance(layer, nn.Linear) or (len(up), down.shape[1]) != layer.weight.shape:
            raise GBDError(f"{name}: its factors for {path} do not fit the config's model.")
        parent, _, child = path.rpartition(".")
        layers[parent].add_module(child, LowRankLinear(layer, up, down))
