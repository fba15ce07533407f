"""The regions of the multi-region detector (Gidaris and Komodakis, 2015) that are not plain contexts.

RoIs are rows of (image index, x1, y1, x2, y2) in the input image's pixels. N boxes, C channels, S pooled size.
"""

import torch
from torch import Tensor

from mmdet_gbd.ops.geometry import bin_cells
from mmdet_gbd.ops.pooling import RoIPool
from mmdet_gbd.ops.runtime import widen


def half_rois(rois: Tensor) -> Tensor:
    """(N, 5) to (N, 4, 5): the left, right, upper and lower half of each box."""
    index, x1, y1, x2, y2 = widen(rois).unbind(1)
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    halves = ((x1, y1, x, y2), (x, y1, x2, y2), (x1, y1, x2, y), (x1, y, x2, y2))
    return torch.stack([torch.stack([index, *half], dim=1) for half in halves], dim=1)


def _bin_edges(outer: Tensor, hole: Tensor, size: int, extent: int) -> Tensor:
    """Along one axis, (N, S, 4): the cells at which each bin starts, enters the hole, leaves it, and stops."""
    start, count = bin_cells(outer, size, extent)
    stop, edges = start + count, (hole + 0.5).floor().long()
    enter = (edges[:, :1] + 1).clamp(start, stop)
    return torch.stack([start, enter, edges[:, 1:].clamp(enter, stop), stop], dim=2)


def ring_pool(maps: Tensor, outer: Tensor, holes: Tensor, size: int, spatial_scale: float) -> Tensor:
    """`RoIPool` of `outer` that leaves out the cells strictly inside `holes`. A bin with no cell left gives 0.

    What remains of a bin is up to four rectangles, each of which is pooled as a box of its own.
    """
    _, channels, height, width = maps.shape
    rows = _bin_edges(outer[:, 2::2] * spatial_scale, holes[:, 2::2] * spatial_scale, size, height)[:, :, None]
    columns = _bin_edges(outer[:, 1::2] * spatial_scale, holes[:, 1::2] * spatial_scale, size, width)[:, None]
    # The rectangles are, in this order, above the hole, below it, to its left and to its right.
    top, bottom = rows[..., [0, 2, 1, 1]], rows[..., [1, 3, 2, 2]]
    left, right = columns[..., [0, 0, 0, 2]], columns[..., [3, 3, 1, 3]]
    images = outer[:, 0, None, None, None].long()
    pieces = torch.stack(torch.broadcast_tensors(images, left, top, right - 1, bottom - 1), dim=-1).flatten(0, 3)
    present = ((bottom > top) & (right > left)).flatten().nonzero()[:, 0]
    maxima = RoIPool(1, spatial_scale=1.0)(maps, pieces[present].float()).flatten(1)
    bins = (present // 4)[:, None].expand_as(maxima)
    pooled = maxima.new_zeros(len(outer) * size * size, channels)
    pooled = pooled.scatter_reduce(0, bins, maxima, "amax", include_self=False)
    return pooled.view(len(outer), size, size, channels).permute(0, 3, 1, 2)
