"""A feature pyramid from a plain vision transformer, whose maps all have one stride."""

from collections.abc import Sequence

import torch
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from torch import Tensor, nn

_NORM = {"type": "BN"}


@MODELS.register_module()
class TokenPyramid(nn.Module):
    """Maps of (B, C, H, W) from several depths to two levels: one at their stride, and one at twice that.

    Args:
        in_channels: of each map. Each token is normalised first, since their scale grows with depth.
        out_channels: of both levels.
        num_blocks: residual 3x3 convolutions. The backbone's features say what a patch shows; these compare neighbours,
            which is what finds an object's edges.
        dropout: of the backbone's channels.
    """

    def __init__(
        self, in_channels: Sequence[int], out_channels: int, num_blocks: int = 2, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.dropout = nn.Dropout2d(dropout)
        self.mix = ConvModule(sum(in_channels), out_channels, 1, norm_cfg=_NORM, act_cfg=None)
        self.blocks = nn.ModuleList(
            ConvModule(out_channels, out_channels, 3, padding=1, norm_cfg=_NORM) for _ in range(num_blocks)
        )
        self.down = ConvModule(out_channels, out_channels, 3, stride=2, padding=1, norm_cfg=_NORM)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        tokens = [nn.functional.layer_norm(one.permute(0, 2, 3, 1), (one.shape[1],)) for one in maps]
        level = self.mix(self.dropout(torch.cat(tokens, dim=3).permute(0, 3, 1, 2)))
        for block in self.blocks:
            level = level + block(level)
        return level, self.down(level)
