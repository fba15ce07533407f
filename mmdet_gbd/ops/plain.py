"""The paper's equations written the obvious way: the tests' reference and the benchmark's baseline.

One `nn.Conv2d` a symbol, indexed as in the paper but from 0. Speed-ups are measured against this
code, so it must be neither optimised nor slowed down.
"""

import torch
from torch import Tensor, nn

from mmdet_gbd.ops.message_passing import MessagePassing


def _copies(convolutions: nn.ModuleList | None, reverse: bool = False) -> nn.ModuleList:
    copies = []
    for source in convolutions or []:
        weight, _ = source.parameters()
        copy = nn.Conv2d(weight.shape[1], weight.shape[0], 3, padding=1, device=weight.device, dtype=weight.dtype)
        copy.load_state_dict(source.state_dict())
        copies.append(copy)
    return nn.ModuleList(copies[::-1] if reverse else copies)


class PlainMessagePassing(nn.Module):
    """Equations 2 to 7 with a copy of `source`'s weights. Link i joins contexts i and i + 1."""

    def __init__(self, source: MessagePassing) -> None:
        super().__init__()
        self.w1, self.w2 = _copies(source.outward.own), _copies(source.inward.own, reverse=True)
        self.m1, self.m2 = _copies(source.outward.message), _copies(source.inward.message, reverse=True)
        self.g1, self.g2 = _copies(source.outward.gate), _copies(source.inward.gate, reverse=True)
        self.w3 = _copies(source.integrate)

    def forward(self, h0: list[Tensor]) -> list[Tensor]:
        n = len(h0)
        h1 = {0: torch.relu(self.w1[0](h0[0]))}
        for i in range(1, n):
            message = torch.relu(self.m1[i - 1](h1[i - 1]))
            if self.g1:
                message = torch.sigmoid(self.g1[i - 1](h0[i - 1])) * message
            h1[i] = torch.relu(self.w1[i](h0[i])) + message
        h2 = {n - 1: torch.relu(self.w2[n - 1](h0[n - 1]))}
        for i in reversed(range(n - 1)):
            message = torch.relu(self.m2[i](h2[i + 1]))
            if self.g2:
                message = torch.sigmoid(self.g2[i](h0[i + 1])) * message
            h2[i] = torch.relu(self.w2[i](h0[i])) + message
        if not self.w3:
            return [torch.maximum(h1[i], h2[i]) for i in range(n)]
        return [torch.relu(self.w3[i](torch.cat([h1[i], h2[i]], dim=1))) for i in range(n)]
