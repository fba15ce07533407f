"""RoI max pooling and RoIAlign without a loop over bins. Shapes are as in `mmdet_gbd.ops.pooling`."""

import torch
from torch import Tensor

from mmdet_gbd.ops.geometry import bin_cells
from mmdet_gbd.ops.runtime import map_slices

MAX_SEPARABLE_CELLS = 4096  # `separable_align` reads the whole map for each RoI, so it is slower on larger maps.
_SCRATCH_ELEMENTS = 2_000_000


def max_by_tables(maps: Tensor, rois: Tensor, size: int, scale: float) -> Tensor | None:
    """Max pooling as one look-up a bin, in a table of sliding maxima for the bin's height and width.

    Gives None where the bins are so few that making the tables would take longer than pooling directly.
    """
    _, channels, height, width = maps.shape
    top, rows = bin_cells(rois[:, 2::2] * scale, size, height)
    left, columns = bin_cells(rois[:, 1::2] * scale, size, width)
    bin_shapes = (rows[:, :, None] * (width + 1) + columns[:, None, :]).flatten()
    corners = ((rois[:, :1].long() * height + top)[:, :, None] * width + left[:, None, :]).flatten()
    present, counts = bin_shapes.unique(return_counts=True)
    if len(present) * maps[:, 0].numel() > 40 * len(bin_shapes):
        return None

    cells = maps.permute(0, 2, 3, 1).reshape(-1, channels).contiguous()
    pooled = cells.new_zeros(len(bin_shapes), channels)
    tall, table, window = cells, cells, (1, 1)
    for bin_shape, bins in zip(present.tolist(), bin_shapes.argsort().split(counts.tolist()), strict=True):
        wanted = divmod(bin_shape, width + 1)
        if 0 in wanted:
            continue
        # Windows that run over the edge of a row or an image hold wrong values, but no bin looks them up.
        while window[0] < wanted[0]:
            tall = table = torch.maximum(tall[:-width], tall[width:])
            window = (window[0] + 1, 1)
        while window[1] < wanted[1]:
            table = torch.maximum(table[:-1], table[1:])
            window = (window[0], window[1] + 1)
        for part in bins.split(_SCRATCH_ELEMENTS // 8 // channels + 1):
            pooled.index_copy_(0, part, table.index_select(0, corners[part]))
    return pooled.view(-1, size, size, channels).permute(0, 3, 1, 2)


def _axis_weights(ends: Tensor, extent: int, size: int, sampling_ratio: int, aligned: bool) -> Tensor:
    """(N, 2) box ends on the map, along one axis, to (N, S, extent): how much each cell counts in each bin."""
    ends = ends - 0.5 * aligned
    length = ends[:, 1] - ends[:, 0]
    step = ((length if aligned else length.clamp(min=1)) / size)[:, None, None]
    samples = torch.full_like(step, sampling_ratio) if sampling_ratio > 0 else step.ceil()
    sample = torch.arange(max(1, int(samples.max()))).to(ends)
    count = samples.clamp(min=1)
    at = ends[:, :1, None] + torch.arange(size).to(ends)[:, None] * step + (sample + 0.5) * step / count
    share = ((sample < samples) & (at >= -1) & (at <= extent)) / count
    at = at.clamp(0, extent - 1)
    cell, beyond = at.long(), at.frac()
    weights = ends.new_zeros(len(ends), size, extent + 1)
    weights.scatter_add_(2, cell, share * (1 - beyond)).scatter_add_(2, cell + 1, share * beyond)
    return weights[..., :extent]


def separable_align(maps: Tensor, rois: Tensor, size: int, scale: float, sampling_ratio: int, aligned: bool) -> Tensor:
    """Bilinear sampling and averaging are linear along each axis, so two matrix products pool every bin."""
    batch, channels, height, width = maps.shape
    images, order = rois[:, 0].long().sort(stable=True)
    rois = rois[order]
    axes = ((rois[:, 2::2], height), (rois[:, 1::2], width))
    weights = torch.cat(
        [_axis_weights(ends * scale, extent, size, sampling_ratio, aligned) for ends, extent in axes], 2
    )
    per_image = weights.to(maps.dtype).split(images.bincount(minlength=batch).tolist())

    def pool_image(image: Tensor, image_weights: Tensor) -> Tensor:
        def pool_slice(part: Tensor) -> Tensor:
            rows = (part[..., :height].flatten(0, 1) @ image).view(len(part), size, width, channels)
            return part[:, None, :, height:] @ rows

        return map_slices(pool_slice, image_weights, _SCRATCH_ELEMENTS // (size * width * channels))

    cells = maps.permute(0, 2, 3, 1).reshape(batch, height, width * channels)
    pooled = torch.cat([pool_image(*pair) for pair in zip(cells, per_image, strict=True)])
    return pooled.index_select(0, order.argsort()).permute(0, 3, 1, 2).to(maps.dtype)
