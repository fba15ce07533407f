"""A copy of a detector whose trace holds for any picture.

A trace keeps the branches and the Python numbers of its one example. Our own components avoid both while they are
traced. For MMDetection's, the copy has stand-ins and settings that do; no class is changed.
"""

import copy
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mmcv.ops
import torch
import torchvision
from mmdet.models.roi_heads import SingleRoIExtractor
from mmdet.models.task_modules import DeltaXYWHBBoxCoder
from mmengine.config import ConfigDict
from torch import Tensor
from torch.nn import functional

from mmdet_gbd.errors import GBDError
from mmdet_gbd.inference.box_scoring import clip_boxes
from mmdet_gbd.models import MultiContextRoIExtractor
from mmdet_gbd.ops.cpu.products import is_plain_attention
from mmdet_gbd.ops.runtime import Replacing


class _RoIExtractor(MultiContextRoIExtractor):
    """Stands in for `SingleRoIExtractor`, whose trace would keep only the levels that the example's boxes use.

    MMCV's own translation of RoIAlign also shifts the boxes by half a cell too much from opset 16 on.
    """

    def __init__(self, stock: SingleRoIExtractor) -> None:
        layer = stock.roi_layers[0]
        if not isinstance(layer, mmcv.ops.RoIAlign) or layer.pool_mode != "avg" or len(set(layer.output_size)) > 1:
            raise GBDError(f"it needs square, averaging RoIAlign in a SingleRoIExtractor, and has {layer}.")
        pooling = {
            "output_size": layer.output_size[0],
            "sampling_ratio": layer.sampling_ratio,
            "aligned": layer.aligned,
        }
        super().__init__(
            {"type": "RoIAlign", **pooling}, stock.out_channels, stock.featmap_strides, (0,), None, stock.finest_scale
        )

    def forward(self, feats: Sequence[Tensor], rois: Tensor) -> Tensor:
        return super().forward(feats, rois)[:, 0]


class _BoxCoder(DeltaXYWHBBoxCoder):
    """Stands in for its base, which during export clips boxes with a module that MMDetection 3 no longer has."""

    def __init__(self, stock: DeltaXYWHBBoxCoder) -> None:
        self.__dict__.update(vars(stock))

    def decode(self, bboxes: Tensor, pred_bboxes: Tensor, max_shape: Sequence[Tensor] | None = None) -> Tensor:
        boxes = super().decode(bboxes, pred_bboxes)
        if max_shape is None or not self.clip_border:
            return boxes
        return clip_boxes(boxes, torch.stack([max_shape[1], max_shape[0]]).float())


_STAND_INS: dict[type, Callable] = {SingleRoIExtractor: _RoIExtractor, DeltaXYWHBBoxCoder: _BoxCoder}


def traceable_copy(model: Any) -> Any:
    """A deep copy, with the stand-ins in place. Subclasses of MMDetection's components stay as they are."""
    model = copy.deepcopy(model)
    for module in list(model.modules()):
        for name, part in [*module.named_children(), *vars(module).items()]:
            if type(part) in _STAND_INS:
                setattr(module, name, _STAND_INS[type(part)](part))
    return model


def _nms(boxes: Tensor, scores: Tensor, iou_threshold: float, min_size: float) -> tuple[Tensor, Tensor]:
    """What `mmcv.ops.nms` gives for the boxes whose sides exceed `min_size`, by a kernel that ONNX has."""
    if min_size < 0:
        kept = torchvision.ops.nms(boxes, scores, iou_threshold)
    else:
        large = ((boxes[:, 2:] - boxes[:, :2]).amin(dim=1) > min_size).nonzero()[:, 0]
        kept = large[torchvision.ops.nms(boxes[large], scores[large], iou_threshold)]
    return torch.cat([boxes, scores[:, None]], dim=1)[kept], kept


def traceable_settings(cfg: Mapping[str, Any], min_size: float = -1) -> ConfigDict:
    """A stage's `test_cfg`, with one call of NMS however many boxes there are.

    Args:
        min_size: the RPN's `min_bbox_size`. NMS takes over that filter, which the RPN skips if it would drop nothing.
    """
    nms = dict(cfg.get("nms") or {})
    if nms.pop("type", "nms") != "nms" or set(nms) - {"class_agnostic", "split_thr"} != {"iou_threshold"}:
        raise GBDError(f"ONNX has only plain NMS with an iou_threshold, and its test_cfg has nms={cfg.get('nms')}.")
    nms.update(type=functools.partial(_nms, min_size=min_size), split_thr=sys.maxsize)
    return ConfigDict({**cfg, "nms": nms, "min_bbox_size": -1})


def _split(rows: Tensor, split_size: Any, dim: int = 0) -> Sequence[Tensor]:
    """A RoI head splits its rows by picture, with counts that a trace would fix. For one picture there is no need."""
    return (rows,) if isinstance(split_size, tuple | list) and len(split_size) == 1 else rows.split(split_size, dim)


def _squeeze(values: Tensor, *more: Any, **options: Any) -> Tensor:
    """The RPN names no axis for its scores (A, 1), and the exporter would then take the example's A."""
    return torch.squeeze(values, *more, **options) if more or options or values.dim() != 2 else values.squeeze(1)


def _attention(query: Tensor, key: Tensor, value: Tensor, *more: Any, **options: Any) -> Tensor:
    """Each of (B, heads, tokens, channels). A head at a time, its scores stay in the processor's cache."""
    if not is_plain_attention(*more, **options) or query.dim() != 4 or query.shape[1] != key.shape[1]:
        return functional.scaled_dot_product_attention(query, key, value, *more, **options)
    parts = (query * int(query.shape[3]) ** -0.5, key, value)
    heads = ([part[:, head] for part in parts] for head in range(query.shape[1]))
    return torch.stack([(q @ k.transpose(1, 2)).softmax(dim=2) @ v for q, k, v in heads], dim=1)


def traceable_calls() -> Replacing:
    """The context in which the whole detector is traced, on one picture."""
    return Replacing(
        {Tensor.split: _split, torch.squeeze: _squeeze, functional.scaled_dot_product_attention: _attention}
    )
