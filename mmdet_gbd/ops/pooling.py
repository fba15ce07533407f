"""RoI max pooling and RoIAlign with torchvision's results, by whichever route is faster.

Both take a map (B, C, H, W) and RoIs (N, 5), rows of (image index, x1, y1, x2, y2) in image pixels, and give
(N, C, S, S) in the map's type. What lies outside the map pools to 0. Coordinates are never rounded to half precision.
"""

import torch
import torchvision
from torch import Tensor, nn

from mmdet_gbd.ops.cpu.pooling import MAX_SEPARABLE_CELLS, max_by_tables, separable_align
from mmdet_gbd.ops.runtime import is_eager_cpu, widen


class RoIPool(nn.Module):
    """Fast R-CNN's max pooling, with the box rounded to whole cells as in Caffe."""

    def __init__(self, output_size: int, spatial_scale: float) -> None:
        super().__init__()
        self.output_size = (output_size, output_size)
        self.spatial_scale = spatial_scale

    def forward(self, maps: Tensor, rois: Tensor) -> Tensor:
        if is_eager_cpu(maps) and rois.numel() and not (maps.requires_grad and torch.is_grad_enabled()):
            pooled = max_by_tables(maps, widen(rois), self.output_size[0], self.spatial_scale)
            if pooled is not None:
                return pooled
        wide = widen(maps)
        return torchvision.ops.roi_pool(wide, rois.to(wide.dtype), self.output_size, self.spatial_scale).to(maps.dtype)


class RoIAlign(nn.Module):
    """Mask R-CNN's pooling: the mean of `sampling_ratio` squared samples a bin, or of one a cell where that is 0."""

    def __init__(self, output_size: int, spatial_scale: float, sampling_ratio: int = 0, aligned: bool = True) -> None:
        super().__init__()
        self.output_size = (output_size, output_size)
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def forward(self, maps: Tensor, rois: Tensor) -> Tensor:
        settings = (self.spatial_scale, self.sampling_ratio, self.aligned)
        if is_eager_cpu(maps) and rois.numel() and maps.shape[2] * maps.shape[3] <= MAX_SEPARABLE_CELLS:
            return separable_align(maps, widen(rois), self.output_size[0], *settings)
        wide = widen(maps)
        return torchvision.ops.roi_align(wide, rois.to(wide.dtype), self.output_size, *settings).to(maps.dtype)
