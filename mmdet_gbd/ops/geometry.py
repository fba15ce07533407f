"""Context boxes, and the cells that a box's bins cover.

RoIs are rows of (image index, x1, y1, x2, y2) in the input image's pixels. R regions, K contexts, S pooled size.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from mmdet_gbd.ops.runtime import widen


def context_rois(rois: Tensor, paddings: Sequence[float]) -> Tensor:
    """Equation 1: (R, 5) to (R, K, 5), each box scaled about its centre by 1 + padding, and not clipped.

    The result is at least float32, since half precision cannot tell the pixels of a large image apart.
    """
    rois = widen(rois)[:, None]
    index, low, high = rois[..., :1], rois[..., 1:3], rois[..., 3:]
    margin = (high - low) * rois.new_tensor(paddings)[:, None] / 2
    return torch.cat([index.expand(-1, len(paddings), -1), low - margin, high + margin], dim=2)


def bin_cells(ends: Tensor, size: int, extent: int) -> tuple[Tensor, Tensor]:
    """(R, 2) box ends on the map, along one axis, to each bin's first cell and cell count, both (R, S)."""
    # C rounds halves away from zero. Adding 0.5 first would itself round, just below a half.
    whole = ends.abs().floor()
    ends = (whole + (ends.abs() - whole >= 0.5)).copysign(ends)
    start, length = ends[:, :1], (ends[:, 1:] - ends[:, :1] + 1).clamp(min=1)
    # CUDA divides by a plain number through its reciprocal, whose rounding moves some edges by a cell.
    edges = torch.arange(size + 1).to(ends) * (length / torch.full_like(length, size))
    first = (edges[:, :-1].floor() + start).clamp(0, extent).long()
    return first, (edges[:, 1:].ceil() + start).clamp(0, extent).long() - first
