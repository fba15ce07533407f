"""The block's convolution: an `nn.Conv2d` that picks the fastest way to compute itself."""

import torch
from torch import Tensor, nn

from mmdet_gbd.ops.cpu.winograd import best_tile, winograd_conv3x3
from mmdet_gbd.ops.runtime import compute_dtype, is_eager_cpu


class Conv3x3(nn.Conv2d):
    """3x3, padding 1, with bias. Its parameters are `nn.Conv2d`'s and it keeps no other state."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, kernel_size=3, padding=1)

    def forward(self, maps: Tensor) -> Tensor:
        if is_eager_cpu(maps) and self.weight.dtype == torch.float32 and len(maps) > 1:
            dtype = compute_dtype(maps)
            # Direct convolution is nearly twice as fast in bfloat16, while Winograd's must stay in float32.
            tile = best_tile(maps.shape, self.out_channels, direct_speed=1.0 if dtype == torch.float32 else 1.7)
            if tile is not None:
                assert self.bias is not None, "set by __init__"
                return winograd_conv3x3(maps.to(dtype), self.weight, self.bias, tile)
        return super().forward(maps)


def in_fast_layout(maps: Tensor) -> Tensor:
    """(N, C, H, W) in the memory order in which convolutions run fastest.

    That is channels last, unless the maps are so few that reordering the filters would cost more than it saves.
    """
    count, channels, height, width = maps.shape
    if is_eager_cpu(maps) and count * height * width < 2 * channels and not best_tile(maps.shape, channels):
        return maps.contiguous()
    return maps.contiguous(memory_format=torch.channels_last)
