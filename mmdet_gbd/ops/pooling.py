"""RoI max pooling and RoIAlign with torchvision's results, by whichever route is faster.

Both take a map (B, C, H, W) and RoIs (N, 5), rows of (image index, x1, y1, x2, y2) in image pixels, and give
(N, C, S, S) in the map's type. What lies outside the map pools to 0. Coordinates are never rounded to half precision.
"""

import torch
import torchvision
from torch import Tensor, nn

from mmdet_gbd.ops.runtime import is_eager_cpu, map_slices, widen

_MAX_SEPARABLE_CELLS = 4096  # The matrix products read the whole map for each RoI, which a larger map does not repay.
_SCRATCH_ELEMENTS = 2_000_000


class RoIPool(nn.Module):
    """Fast R-CNN's max pooling, with the box rounded to whole cells as in Caffe."""

    def __init__(self, output_size: int, spatial_scale: float) -> None:
        super().__init__()
        self.output_size = (output_size, output_size)
        self.spatial_scale = spatial_scale

    def forward(self, maps: Tensor, rois: Tensor) -> Tensor:
        if is_eager_cpu(maps) and rois.numel() and not (maps.requires_grad and torch.is_grad_enabled()):
            pooled = _max_by_tables(maps, widen(rois), self.output_size[0], self.spatial_scale)
            if pooled is not None:
                return pooled
        wide = widen(maps)
        return torchvision.ops.roi_pool(wide, rois.to(wide.dtype), self.output_size, self.spatial_scale).to(maps.dtype)


def bin_cells(ends: Tensor, size: int, extent: int) -> tuple[Tensor, Tensor]:
    """(N, 2) box ends on the map, along one axis, to each bin's first cell and cell count, both (N, S)."""
    # C rounds halves away from zero. Adding 0.5 first would itself round, just below a half.
    whole = ends.abs().floor()
    ends = (whole + (ends.abs() - whole >= 0.5)).copysign(ends)
    start, length = ends[:, :1], (ends[:, 1:] - ends[:, :1] + 1).clamp(min=1)
    edges = torch.arange(size + 1).to(ends) * (length / size)
    first = (edges[:, :-1].floor() + start).clamp(0, extent).long()
    return first, (edges[:, 1:].ceil() + start).clamp(0, extent).long() - first


def _max_by_tables(maps: Tensor, rois: Tensor, size: int, scale: float) -> Tensor | None:
    """Max pooling as one look-up a bin, in a table of sliding maxima for the bin's height and width.

    Gives None where the bins are too few to pay for the tables.
    """
    _, channels, height, width = maps.shape
    top, rows = bin_cells(rois[:, 2::2] * scale, size, height)
    left, columns = bin_cells(rois[:, 1::2] * scale, size, width)
    kinds = (rows[:, :, None] * (width + 1) + columns[:, None, :]).flatten()
    corners = ((rois[:, :1].long() * height + top)[:, :, None] * width + left[:, None, :]).flatten()
    present, counts = kinds.unique(return_counts=True)
    if len(present) * maps[:, 0].numel() > 40 * len(kinds):
        return None

    cells = maps.permute(0, 2, 3, 1).reshape(-1, channels).contiguous()
    pooled = cells.new_zeros(len(kinds), channels)
    tall, table, reach = cells, cells, (1, 1)
    for kind, bins in zip(present.tolist(), kinds.argsort().split(counts.tolist()), strict=True):
        wanted = divmod(kind, width + 1)
        if 0 in wanted:
            continue
        # Windows that run over the edge of a row or an image hold nonsense, and no bin looks them up.
        while reach[0] < wanted[0]:
            tall = table = torch.maximum(tall[:-width], tall[width:])
            reach = (reach[0] + 1, 1)
        while reach[1] < wanted[1]:
            table = torch.maximum(table[:-1], table[1:])
            reach = (reach[0], reach[1] + 1)
        for part in bins.split(_SCRATCH_ELEMENTS // 8 // channels + 1):
            pooled.index_copy_(0, part, table.index_select(0, corners[part]))
    return pooled.view(-1, size, size, channels).permute(0, 3, 1, 2)


class RoIAlign(nn.Module):
    """Mask R-CNN's pooling: the mean of `sampling_ratio` squared samples a bin, or of one a cell where that is 0."""

    def __init__(self, output_size: int, spatial_scale: float, sampling_ratio: int = 0, aligned: bool = True) -> None:
        super().__init__()
        self.output_size = (output_size, output_size)
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def forward(self, maps: Tensor, rois: Tensor) -> Tensor:
        if is_eager_cpu(maps) and rois.numel() and maps.shape[2] * maps.shape[3] <= _MAX_SEPARABLE_CELLS:
            return self._separable(maps, widen(rois))
        wide, settings = widen(maps), (self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)
        return torchvision.ops.roi_align(wide, rois.to(wide.dtype), *settings).to(maps.dtype)

    def _axis_weights(self, ends: Tensor, extent: int) -> Tensor:
        """(N, 2) box ends along one axis to (N, S, extent): how much each cell counts in each bin."""
        size = self.output_size[0]
        ends = ends * self.spatial_scale - 0.5 * self.aligned
        length = ends[:, 1] - ends[:, 0]
        step = ((length if self.aligned else length.clamp(min=1)) / size)[:, None, None]
        samples = torch.full_like(step, self.sampling_ratio) if self.sampling_ratio > 0 else step.ceil()
        sample = torch.arange(max(1, int(samples.max()))).to(ends)
        count = samples.clamp(min=1)
        at = ends[:, :1, None] + torch.arange(size).to(ends)[:, None] * step + (sample + 0.5) * step / count
        share = ((sample < samples) & (at >= -1) & (at <= extent)) / count
        at = at.clamp(0, extent - 1)
        cell, beyond = at.long(), at.frac()
        weights = ends.new_zeros(len(ends), size, extent + 1)
        weights.scatter_add_(2, cell, share * (1 - beyond)).scatter_add_(2, cell + 1, share * beyond)
        return weights[..., :extent]

    def _separable(self, maps: Tensor, rois: Tensor) -> Tensor:
        """Bilinear sampling and averaging are linear along each axis, so two matrix products pool every bin."""
        batch, channels, height, width = maps.shape
        size = self.output_size[0]
        images, order = rois[:, 0].long().sort(stable=True)
        rois = rois[order]
        weights = torch.cat([self._axis_weights(rois[:, 2::2], height), self._axis_weights(rois[:, 1::2], width)], 2)
        per_image = weights.to(maps.dtype).split(images.bincount(minlength=batch).tolist())

        def pool(image: Tensor, image_weights: Tensor) -> Tensor:
            def some(part: Tensor) -> Tensor:
                rows = (part[..., :height].flatten(0, 1) @ image).view(len(part), size, width, channels)
                return part[:, None, :, height:] @ rows

            return map_slices(some, image_weights, _SCRATCH_ELEMENTS // (size * width * channels))

        cells = maps.permute(0, 2, 3, 1).reshape(batch, height, width * channels)
        pooled = torch.cat([pool(*pair) for pair in zip(cells, per_image, strict=True)])
        return pooled.index_select(0, order.argsort()).permute(0, 3, 1, 2).to(maps.dtype)
