"""Convolution of many tiny maps as one matrix product an output cell.

On a 3x3 map, 32 of a 3x3 filter's 81 products are with padding. Leaving them out, and using the matrix kernels, is
about twice as fast in bfloat16, forward and backward.

N maps, C input channels, O output channels.
"""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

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
    """An `nn.Conv2d` that takes `conv_by_cell` where that is faster."""

    def forward(self, maps: Tensor) -> Tensor:
        if is_eager_cpu(maps) and len(maps) >= _FEWEST_MAPS and compute_dtype(maps) == torch.bfloat16:
            stride = self.stride[0]
            if -(-maps.shape[2] // stride) * -(-maps.shape[3] // stride) <= _MOST_OUTPUT_CELLS:
                return conv_by_cell(maps.bfloat16(), self.weight.bfloat16(), self.bias, stride)
        return super().forward(maps)


def use_small_map_convs(model: nn.Module) -> None:
    """Make each convolution of `model` that `conv_by_cell` can compute a `SmallMapConv2d`, in place."""
    for conv in model.modules():
        if type(conv) is nn.Conv2d:
            kernel, stride = conv.kernel_size[0], conv.stride[0]
            settings = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode)
            if kernel % 2 and settings == ((kernel,) * 2, (stride,) * 2, (kernel // 2,) * 2, (1, 1), 1, "zeros"):
                conv.__class__ = SmallMapConv2d
