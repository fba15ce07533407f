"""From each region's scores and boxes to detections: objectness, the score threshold, NMS and box voting.

R regions of one image, N classes, D detections. Boxes are x1 y1 x2 y2. Scores are (R, N + 1), with the background last.
`cfg` is a detector's `test_cfg.rcnn`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from mmcv.ops import batched_nms
from mmdet.models.roi_heads import BaseRoIHead
from mmdet.utils import InstanceList, OptConfigType
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_gbd.errors import GBDError
from mmdet_gbd.ops.voting import vote


class Selection(NamedTuple):
    """Detections, best first."""

    boxes: Tensor  # (D, 4)
    scores: Tensor  # (D,)
    labels: Tensor  # (D,)
    regions: Tensor  # (D,): the index of the region that each came from

    def instances(self) -> InstanceData:
        return InstanceData(bboxes=self.boxes, scores=self.scores, labels=self.labels)


def weigh_by_objectness(scores: Tensor, objectness: Tensor | None, cfg: Mapping[str, Any]) -> Tensor:
    """Multiply the classes' scores by `objectness` (R,) to the power `objectness_power`. The background takes the rest.

    The RoI head is trained on a few regions an image and the RPN on all of it, so the RPN knows the background better.
    """
    power = cfg.get("objectness_power")
    if not power or not scores.shape[0]:
        return scores
    if power < 0 or objectness is None or not ((objectness >= 0) & (objectness <= 1)).all():
        raise GBDError(
            f"model.test_cfg.rcnn.objectness_power is {power}. It must be positive, and needs proposals with scores "
            "from 0 to 1, as an RPN gives. For other proposals, set it to 0."
        )
    weights = objectness.float()[:, None] ** power
    return torch.cat([scores[:, :-1] * weights, scores[:, -1:] * weights + (1 - weights)], dim=1)


def select_detections(scores: Tensor, boxes: Tensor, cfg: Mapping[str, Any]) -> Selection:
    """Apply `score_thr`, `nms`, `max_per_img` and any `vote_iou`. `boxes` are (R, N, 4), or (R, 1, 4) for all classes.

    Without voting the result is that of MMDetection's `multiclass_nms`, which does not tell what the voters are, and
    leaves out the threshold when it is traced.
    """
    regions, labels = (scores[:, :-1] > cfg["score_thr"]).nonzero().unbind(1)
    boxes, scores = boxes.expand(-1, scores.shape[1] - 1, -1)[regions, labels], scores[regions, labels]
    if not scores.shape[0]:
        return Selection(boxes, scores, labels, regions)
    scored_boxes, kept = batched_nms(boxes, scores, labels, cfg["nms"])  # Soft-NMS changes the scores.
    if (limit := cfg["max_per_img"]) > 0:
        scored_boxes, kept = scored_boxes[:limit], kept[:limit]
    kept_boxes = scored_boxes[:, :4]
    if cfg.get("vote_iou"):
        kept_boxes = vote(kept_boxes, labels[kept], boxes, scores, labels, cfg["vote_iou"])
    return Selection(kept_boxes, scored_boxes[:, 4], labels[kept], regions[kept])


def boxes_by_class(regions: InstanceData) -> Tensor:
    """(R, N, 4) or (R, 1, 4), from what a head's `predict_bbox` gives when it has no `rcnn_test_cfg`."""
    return regions.bboxes.unflatten(1, (-1, 4))


class PostprocessingMixin(BaseRoIHead):
    """Adds `objectness_power` and `vote_iou` to the MMDetection RoI head that follows it among a class's bases."""

    def predict_bbox(
        self,
        x: Sequence[Tensor],
        batch_img_metas: list[dict],
        rpn_results_list: InstanceList,
        rcnn_test_cfg: OptConfigType,
        rescale: bool = False,
    ) -> InstanceList:
        """As in MMDetection, `rcnn_test_cfg=None` gives every region's scores and boxes. The scores are weighted."""
        cfg = rcnn_test_cfg or self.test_cfg or {}
        if not cfg.get("objectness_power") and not cfg.get("vote_iou"):
            # A user's box head may select detections in its own way, and a drop-in must not change them.
            return super().predict_bbox(x, batch_img_metas, rpn_results_list, rcnn_test_cfg, rescale)
        images = super().predict_bbox(x, batch_img_metas, rpn_results_list, None, rescale)
        for regions, proposals in zip(images, rpn_results_list, strict=True):
            regions.scores = weigh_by_objectness(regions.scores, proposals.get("scores"), cfg)
        if rcnn_test_cfg is None:
            return images
        return [select_detections(regions.scores, boxes_by_class(regions), cfg).instances() for regions in images]
