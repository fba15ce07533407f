"""Fully connected layers as the shared tail."""

from collections.abc import Sequence
from itertools import pairwise

from mmdet.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class FCTail(nn.Module):
    """(N, C, S, S) to (N, widths[-1]), with a ReLU after each layer. `GBDBBoxHead` supplies `in_features`.

    Features are flattened in the order (row, column, channel), which is how they lie in memory.
    """

    def __init__(self, in_features: int, widths: Sequence[int] = (1024, 1024)) -> None:
        super().__init__()
        self.fcs = nn.ModuleList(nn.Linear(*pair) for pair in pairwise([in_features, *widths]))
        for weight, bias in (fc.parameters() for fc in self.fcs):
            nn.init.xavier_uniform_(weight)
            nn.init.zeros_(bias)

    def forward(self, maps: Tensor) -> Tensor:
        features = maps.permute(0, 2, 3, 1).flatten(1)
        for fc in self.fcs:
            features = fc(features).relu()
        return features
