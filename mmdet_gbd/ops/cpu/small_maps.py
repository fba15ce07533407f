"""Convolution of many tiny maps.

On a 3x3 map, 32 of a 3x3 filter's 81 products are with padding. One matrix product an output cell leaves them out, and
is about twice as fast, forward and backward. Winograd's algorithm needs only 25, but it must stay in float32.

N maps, C input channels, O output channels.
"""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdet_gbd.ops.cpu.winograd import winograd_conv3x3
from mmdet_gbd.ops.runtime import compute_dtype, is_eager_cpu

_MOST_OUTPUT_CELLS = 9
_FEWEST_MAPS = 64  # Fewer do not repay gathering the filters for each cell.


def _windows(size: int, kernel: int, stride: int) -> list[list[tuple[int, int]]]:
    """For each output along one axis, the (input cell, filter tap) pairs that lie inside the map."""
    starts = range(-(kernel // 2), size - kernel // 2, stride)
    return [[(start + tap, tap) for tap in range(kernel) if 0 <= start + tap < size] for start in starts]


def conv_by_cell(maps: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """`F.conv2d` of (N, C, H, W) with an odd, square filter (O, C, k, k) and padding k // 2. Gives channels last."""
    (height, width), kernel = maps.shape[2:], weight.shape[2]
    cells, taps = (values.permute(0, 2, 3, 1).flatten(1, 2).unbind(1) for values in (maps, weight))
    rows, columns = _windows(height, kernel, stride), _windows(width, kernel, stride)
    outputs = []
    for row, column in product(rows, columns):
        pairs = [(cells[y * width + x], taps[i * kernel + j]) for (y, i), (x, j) in product(row, column)]
        inputs, filters = (torch.cat(parts, dim=1) for parts in zip(*pairs, strict=True))
        outputs.append(F.linear(inputs, filters, bias))
    return torch.stack(outputs, dim=1).unflatten(1, (len(rows), len(columns))).permute(0, 3, 1, 2)


class SmallMapConv2d(nn.Conv2d):
    """An `nn.Conv2d` that takes `conv_by_cell` or Winograd's algorithm where they are faster."""

    def forward(self, maps: Tensor) -> Tensor:
        if not is_eager_cpu(maps) or len(maps) < _FEWEST_MAPS:
            return super().forward(maps)
        (height, width), stride, dtype = maps.shape[2:], self.stride[0], compute_dtype(maps)
        if -(-height // stride) * -(-width // stride) > _MOST_OUTPUT_CELLS:
            return super().forward(maps)
        if dtype == torch.float32 and (height, width, self.kernel_size[0], stride) == (3, 3, 3, 1):
            return winograd_conv3x3(maps, self.weight, maps.new_zeros(()) if self.bias is None else self.bias, (3, 3))
        return conv_by_cell(maps.to(dtype), self.weight.to(dtype), self.bias, stride)


def use_small_map_convs(model: nn.Module) -> None:
    """Make each convolution of `model` that `conv_by_cell` can compute a `SmallMapConv2d`, in place."""
    for conv in model.modules():
        if type(conv) is nn.Conv2d:
            kernel, stride = conv.kernel_size[0], conv.stride[0]
            settings = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode)
            if kernel % 2 and settings == ((kernel,) * 2, (stride,) * 2, (kernel // 2,) * 2, (1, 1), 1, "zeros"):
                conv.__class__ = SmallMapConv2d
