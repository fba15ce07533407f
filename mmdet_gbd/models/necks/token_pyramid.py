"""A feature pyramid from a plain vision transformer, whose maps all have one stride."""

from collections.abc import Sequence

import torch
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

_NORM = {"type": "BN"}


@MODELS.register_module()
class TokenPyramid(nn.Module):
    """Maps of (B, C, H, W) from several depths to levels at their stride, twice that, and so on.

    A token says what its patch shows, and not how far the object reaches. So the levels are made by convolutions on
    the way down, and merged on the way back up, which lets each cell see the edges of even a large object.

    Args:
        in_channels: of each map. Each token is normalised first, since their scale grows with depth.
        out_channels: of every level.
        num_outs: how many levels.
        dropout: of the backbone's channels.
        norm_eval: batch normalisation keeps to its stored statistics in training too, as tiny batches need.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: int,
        num_outs: int = 3,
        dropout: float = 0.0,
        norm_eval: bool = False,
    ) -> None:
        super().__init__()
        self.norm_eval = norm_eval

        def convolutions(count: int, stride: int = 1) -> nn.ModuleList:
            return nn.ModuleList(
                ConvModule(out_channels, out_channels, 3, stride, padding=1, norm_cfg=_NORM) for _ in range(count)
            )

        self.norms = nn.ModuleList(nn.LayerNorm(channels, elementwise_affine=False) for channels in in_channels)
        self.dropout = nn.Dropout2d(dropout)
        self.mix = ConvModule(sum(in_channels), out_channels, 1, norm_cfg=_NORM, act_cfg=None)
        self.halve = convolutions(num_outs - 1, stride=2)
        self.down = convolutions(num_outs)
        self.up = convolutions(num_outs - 1)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        tokens = [norm(one.permute(0, 2, 3, 1)) for norm, one in zip(self.norms, maps, strict=True)]
        level = self.mix(self.dropout(torch.cat(tokens, dim=3).permute(0, 3, 1, 2)))
        levels = [level + self.down[0](level)]
        for halve, down in zip(self.halve, self.down[1:], strict=True):
            level = halve(levels[-1])
            levels.append(level + down(level))
        for index, up in reversed(list(enumerate(self.up))):
            height, width = levels[index].shape[2:]
            # Doubled and then cut, so that cells line up the same way whatever the padding of the batch.
            coarse = functional.interpolate(levels[index + 1], scale_factor=2.0)[..., :height, :width]
            levels[index] = levels[index] + up(levels[index] + coarse)
        return tuple(levels)

    def train(self, mode: bool = True) -> "TokenPyramid":
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d) and self.norm_eval:
                module.eval()
        return self
