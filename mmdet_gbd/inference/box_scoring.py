"""Scoring given regions with the whole RoI head: for `Detector.score`, `explain`, `export` and `svm`.

R regions, N classes. Boxes are x1 y1 x2 y2 in the pixels of the network's input.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.roi_heads import BBoxHead, StandardRoIHead
from mmdet.structures.bbox import get_box_tensor
from mmengine.config import ConfigDict
from torch import Tensor

from mmdet_gbd.errors import GBDError


def unscreened_head(model: Any, purpose: str) -> Any:
    """The model's RoI head, sharing its layers, but with every region going through the block."""
    head = getattr(model, "roi_head", None)
    if not isinstance(head, StandardRoIHead) or not isinstance(head.bbox_head, BBoxHead):
        raise GBDError(
            f"{model.cfg.filename}: {purpose} needs an R-CNN with a single box head, such as Fast, Faster or Mask "
            f"R-CNN; cascades and one-stage detectors are not supported, and this is a {type(model).__name__}."
        )
    unscreened = copy.copy(head)
    unscreened.test_cfg = ConfigDict({**(head.test_cfg or {}), "screen_thr": 0})
    return unscreened


def score_regions(head: Any, feats: Sequence[Tensor], regions: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Scores (R, N + 1) with the background last, and each class's refined box (R, N, 4), for one image.

    Args:
        size: the image's width and height, to which the refined boxes are clipped.
    """
    outputs = head._bbox_forward(feats, torch.cat([torch.zeros_like(regions[:, :1]), regions], dim=1))
    box_head, logits = head.bbox_head, outputs["cls_score"].float()
    scores = box_head.loss_cls.get_activation(logits) if box_head.custom_cls_channels else logits.softmax(dim=1)
    count = 1 if box_head.reg_class_agnostic else box_head.num_classes
    boxes = regions.repeat(1, count).reshape(-1, 4)
    if outputs["bbox_pred"] is not None:
        boxes = get_box_tensor(box_head.bbox_coder.decode(boxes, outputs["bbox_pred"].float().reshape(-1, 4)))
    return scores, clip_boxes(boxes, size).reshape(-1, count, 4).repeat(1, box_head.num_classes // count, 1)


def clip_boxes(boxes: Tensor, size: Tensor) -> Tensor:
    return torch.minimum(boxes.clamp(min=0), size.repeat(2))
