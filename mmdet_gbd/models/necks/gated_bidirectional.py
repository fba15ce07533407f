"""The GBD block as an MMDetection component. The equations are in `mmdet_gbd.ops.message_passing`.

R regions, K contexts, C channels, S pooled size.
"""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmdet_gbd.errors import GBDError
from mmdet_gbd.ops.conv import in_fast_layout
from mmdet_gbd.ops.cpu.winograd import maps_at_once
from mmdet_gbd.ops.message_passing import MessagePassing
from mmdet_gbd.ops.runtime import compute_dtype, is_eager_cpu, map_slices


class _Block(nn.Module):
    """Message passing, with the optional change of width and shortcut around it."""

    def __init__(
        self, passing: MessagePassing, channels: int, inner: int, contexts: int, shortcut: float | None, from_zero: bool
    ) -> None:
        super().__init__()

        def resize(source: int, target: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.Identity() if source == target else nn.Conv2d(source, target, 1) for _ in range(contexts)
            )

        self.reduce = resize(channels, inner)
        self.passing = passing
        self.expand = resize(inner, channels)
        self.shortcut = shortcut
        # Zeroing the last convolution instead would leave its ReLU without a gradient.
        self.gain = nn.Parameter(torch.zeros(contexts, channels, 1, 1)) if from_zero else None

    def forward(self, h0: Sequence[Tensor]) -> list[Tensor]:
        h3 = self.passing([reduce(h) for reduce, h in zip(self.reduce, h0, strict=True)])
        h3 = [expand(h) for expand, h in zip(self.expand, h3, strict=True)]
        if self.gain is not None:
            h3 = [h * gain.to(h.dtype) for h, gain in zip(h3, self.gain, strict=True)]
        if self.shortcut is None:
            return h3
        return [torch.add(before, after, alpha=self.shortcut) for before, after in zip(h0, h3, strict=True)]


@MODELS.register_module()
class GatedBiDirectionalNeck(nn.Module):
    """(R, K, C, S, S) to the same shape, contexts ordered from small to large. The defaults are equations 4 to 7.

    Args:
        in_channels: C.
        num_contexts: K.
        gated: False gives equations 2 and 3.
        merge: `'conv'` is equation 4; `'max'` is the journal version's maximum of the two directions.
        shortcut: if set, the output is the input plus this multiple of the result, as in the authors' networks.
        inner_channels: if set, messages are passed at this width, between unshared 1x1 convolutions.
        num_blocks: how many blocks to stack.
        identity_init: start as the identity. Adds a shortcut (1 unless set) and a learnt gain that starts at zero.
        messages: False has each context talk to itself: a control with the same depth and cost and no exchange.
    """

    def __init__(
        self,
        in_channels: int,
        num_contexts: int = 4,
        gated: bool = True,
        merge: str = "conv",
        shortcut: float | None = None,
        inner_channels: int | None = None,
        num_blocks: int = 1,
        identity_init: bool = False,
        messages: bool = True,
    ) -> None:
        super().__init__()
        if merge not in ("conv", "max"):
            raise GBDError(f"GatedBiDirectionalNeck: expected merge='conv' or 'max', got {merge!r}.")
        if min(num_contexts, num_blocks) < 1:
            raise GBDError(
                f"GatedBiDirectionalNeck: expected at least one of each, got {num_contexts=} and {num_blocks=}."
            )
        self.in_channels = in_channels
        self.num_contexts = num_contexts
        self.inner_channels = inner = inner_channels or in_channels
        if identity_init and shortcut is None:
            shortcut = 1.0
        passes = (MessagePassing(inner, num_contexts, gated, merge == "max", messages) for _ in range(num_blocks))
        self.blocks = nn.ModuleList(
            _Block(passing, in_channels, inner, num_contexts, shortcut, identity_init) for passing in passes
        )

    def forward(self, contexts: Tensor) -> Tensor:
        if contexts.dim() != 5 or contexts.shape[1] != self.num_contexts or contexts.shape[2] != self.in_channels:
            raise GBDError(
                f"GatedBiDirectionalNeck: expected (R, {self.num_contexts}, {self.in_channels}, S, S), "
                f"got {tuple(contexts.shape)}."
            )
        if is_eager_cpu(contexts):
            return map_slices(self._forward, contexts, maps_at_once(self.inner_channels, *contexts.shape[3:]))
        return self._forward(contexts)

    def _forward(self, contexts: Tensor) -> Tensor:
        h = [in_fast_layout(context) for context in contexts.to(compute_dtype(contexts)).unbind(1)]
        for block in self.blocks:
            h = block(h)
        # Stacked channels last, so that merging R and K for the shared tail copies nothing.
        return torch.stack([context.permute(0, 2, 3, 1) for context in h], dim=1).permute(0, 1, 4, 2, 3)
