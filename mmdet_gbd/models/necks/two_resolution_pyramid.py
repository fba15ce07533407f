"""A transformer's pyramid with one finer level, whose detail comes from a convolutional stream."""

from collections.abc import Sequence
from typing import Any

from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from mmdet_gbd.models.necks.token_pyramid import TokenPyramid

_NORM = {"type": "BN"}


@MODELS.register_module()
class TwoResolutionPyramid(TokenPyramid):
    """`TwoResolutionBackbone`'s maps to a level at half the tokens' stride, followed by `TokenPyramid`'s levels.

    The fine level fuses both streams. The others hold the tokens alone.

    Args:
        fine_channels: of each of the fine stream's maps. Their strides double up to the last, which is the level's.
        in_channels: of each of the transformer's maps.
        out_channels: of every level.
        num_outs: how many levels, with the fine one.
        kwargs: as for `TokenPyramid`.
    """

    def __init__(
        self,
        fine_channels: Sequence[int],
        in_channels: Sequence[int],
        out_channels: int,
        num_outs: int = 4,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, num_outs - 1, **kwargs)
        steps = [2**index for index in reversed(range(len(fine_channels)))]
        self.laterals = nn.ModuleList(
            ConvModule(channels, out_channels, step, step, norm_cfg=_NORM, act_cfg=None)
            for channels, step in zip(fine_channels, steps, strict=True)
        )
        self.fuse = ConvModule(out_channels, out_channels, 3, padding=1, norm_cfg=_NORM)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        count = len(self.laterals)
        levels = super().forward(maps[count:])
        fine = functional.interpolate(levels[0], scale_factor=2.0, mode="bilinear")
        for lateral, detail in zip(self.laterals, maps[:count], strict=True):
            fine = fine + lateral(detail)
        return fine + self.fuse(fine), *levels
