"""Five entry points of `mmcv._ext`, on torchvision's kernels. As there, results are written into the arguments."""

import torch
import torchvision
from torch import Tensor

from mmdet_gbd.errors import GBDError

__all__ = ["nms", "roi_align_backward", "roi_align_forward", "roi_pool_backward", "roi_pool_forward"]

_MAX_MODE = 0


def _wide(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = _wide(boxes)
    boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(boxes, scores.to(boxes.dtype), iou_threshold)


def roi_align_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    *,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    if pool_mode == _MAX_MODE:
        raise GBDError("RoIAlign with pool_mode='max' needs a compiled MMCV; mmdet-gbd supplies pool_mode='avg' only.")
    features, size = _wide(features), (aligned_height, aligned_width)
    output.copy_(torchvision.ops.roi_align(features, rois.to(features), size, spatial_scale, sampling_ratio, aligned))


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    *,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    grad = _wide(grad_output)
    settings = (spatial_scale, aligned_height, aligned_width, *grad_input.shape, sampling_ratio, aligned)
    grad_input.copy_(torch.ops.torchvision._roi_align_backward(grad, rois.to(grad), *settings))


def roi_pool_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax: Tensor,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> None:
    """MMCV rounds each bin outwards where torchvision rounds the box, so each bin is pooled as a box of its own."""
    features = _wide(features)
    rois = rois.to(features)

    def bins(start: Tensor, end: Tensor, count: int) -> tuple[Tensor, Tensor]:
        start, end = start[:, None] * spatial_scale, (end[:, None] + 1) * spatial_scale
        edges = start + torch.arange(count + 1).to(start) * ((end - start) / count)
        return edges[:, :-1].floor(), edges[:, 1:].ceil() - 1

    x1, x2 = (edge[:, None, :] for edge in bins(rois[:, 1], rois[:, 3], pooled_width))
    y1, y2 = (edge[:, :, None] for edge in bins(rois[:, 2], rois[:, 4], pooled_height))
    cells = torch.stack(torch.broadcast_tensors(rois[:, 0, None, None], x1, y1, x2, y2), dim=-1)
    inverted = (rois[:, 3:] + 1 <= rois[:, 1:3]).any(dim=1)[:, None, None, None]
    results = torch.ops.torchvision.roi_pool(features, cells.reshape(-1, 5), 1.0, 1, 1)
    for target, result, nothing in zip((output, argmax), results, (0, -1), strict=True):
        result = result.view(*cells.shape[:3], features.shape[1]).permute(0, 3, 1, 2)
        target.copy_(result.masked_fill(inverted, nothing))


def roi_pool_backward(grad_output: Tensor, rois: Tensor, argmax: Tensor, grad_input: Tensor, **layer: float) -> None:
    _, channels, height, width = grad_input.shape
    planes = rois[:, 0, None].long() * channels + torch.arange(channels, device=rois.device)
    positions = planes[:, :, None, None] * (height * width) + argmax
    found = argmax >= 0
    grad_input.view(-1).index_add_(0, positions[found], grad_output[found])
