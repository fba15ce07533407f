"""Gated bi-directional message passing: equations 2 to 7 of the paper, in its symbols.

Each h is a list over the K contexts, from the smallest region to the largest, of (R, C, S, S) features.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mmdet_gbd.ops.conv import Conv3x3


def _convolutions(count: int, in_channels: int, out_channels: int, bias: float = 0.0) -> nn.ModuleList:
    """Unshared 3x3 convolutions, initialised as in the authors' released network."""
    convolutions = [Conv3x3(in_channels, out_channels) for _ in range(count)]
    bound = math.sqrt(3 / (9 * in_channels))
    for weight, offset in (convolution.parameters() for convolution in convolutions):
        nn.init.uniform_(weight, -bound, bound)
        nn.init.constant_(offset, bias)
    return nn.ModuleList(convolutions)


class Direction(nn.Module):
    """One pass along a chain of contexts: equation 5, or equation 6 on the chain reversed.

    `own[i]` belongs to the i-th context of the chain; `message[i]` and `gate[i]` to the link from it to the next.
    """

    def __init__(self, channels: int, contexts: int, gated: bool, messages: bool) -> None:
        super().__init__()
        self.messages = messages
        self.own = _convolutions(contexts, channels, channels)
        self.message = _convolutions(contexts - 1, channels, channels)
        self.gate = _convolutions(contexts - 1, channels, channels, bias=0.2) if gated else None

    def forward(self, h0: Sequence[Tensor]) -> list[Tensor]:
        h = [own(features).relu_() for own, features in zip(self.own, h0, strict=True)]
        for link, message in enumerate(self.message):
            receiver = link + 1
            sender = link if self.messages else receiver
            sent = message(h[sender]).relu_()
            if self.gate is None:
                h[receiver] = h[receiver] + sent  # Equations 2 and 3
            else:
                gate = self.gate[link](h0[sender]).sigmoid_()  # Equation 7
                h[receiver] = torch.addcmul(h[receiver], gate, sent)  # Equations 5 and 6
        return h


class MessagePassing(nn.Module):
    """h0 to h3. `outward` carries detail to the larger regions, and `inward` carries context to the smaller ones."""

    def __init__(
        self, channels: int, contexts: int, gated: bool = True, max_merge: bool = False, messages: bool = True
    ) -> None:
        super().__init__()
        self.outward = Direction(channels, contexts, gated, messages)
        self.inward = Direction(channels, contexts, gated, messages)
        self.integrate = None if max_merge else _convolutions(contexts, 2 * channels, channels)

    def forward(self, h0: Sequence[Tensor]) -> list[Tensor]:
        h1 = self.outward(h0)
        h2 = self.inward(h0[::-1])[::-1]
        if self.integrate is None:
            return [torch.maximum(a, b) for a, b in zip(h1, h2, strict=True)]  # The journal version
        pairs = zip(self.integrate, h1, h2, strict=True)
        return [integrate(torch.cat([a, b], dim=1)).relu_() for integrate, a, b in pairs]  # Equation 4
