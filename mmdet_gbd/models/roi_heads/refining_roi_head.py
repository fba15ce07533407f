"""A RoI head that looks twice: the cheap screen moves each box, and the block sees it where it then lies.

B images, N samples an image, R regions. RoIs are rows of (image index, x1, y1, x2, y2) in image pixels.
"""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import BBoxHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.utils import InstanceList
from torch import Tensor

from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.batch_sampling import Matches, Objects, check_settings, has_area, match, padded, rows_at, sample
from mmdet_gbd.models.box_targets import box_loss_and_shares
from mmdet_gbd.models.roi_heads.gbd_roi_head import GBDRoIHead
from mmdet_gbd.models.roi_heads.mask_loss import loss_on_outlined
from mmdet_gbd.models.roi_heads.screening import Prediction, predict_in_slices, refine, screen_threshold
from mmdet_gbd.models.roi_heads.side_head import SideHead


def _as_rois(boxes: Tensor) -> Tensor:
    """(B, N, 4) to (B * N, 5)."""
    images = torch.arange(len(boxes), device=boxes.device, dtype=boxes.dtype)
    return torch.cat([images[:, None, None].expand(-1, boxes.shape[1], 1), boxes], dim=2).flatten(0, 1)


@MODELS.register_module()
class RefiningRoIHead(GBDRoIHead):
    """`GBDRoIHead` whose screen is also the first stage of a cascade, and which trains on a whole batch at once.

    Unlike there, the screen's losses shape the features too. `test_cfg.passes` (1) is how often a region goes through
    the block at inference, each time from its latest box.

    Args:
        cascade: False shows the block the proposals as they came.
        iou_power: a positive's target for its class is the IoU of its predicted box to this power, and the background
            takes the rest, so that tighter boxes score higher. 0 gives the usual targets.
        kwargs: as for `GBDRoIHead`. It needs a `screen`, and a `bbox_head` with `reg_class_agnostic=True`.
    """

    screen: SideHead

    def __init__(self, cascade: bool = True, iou_power: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not kwargs.get("screen") or not self.bbox_head.reg_class_agnostic:
            raise GBDError("RefiningRoIHead: expected a screen, and bbox_head.reg_class_agnostic=True.")
        if iou_power < 0:
            raise GBDError(f"RefiningRoIHead: expected an iou_power of at least 0, got {iou_power}.")
        if self.train_cfg:
            check_settings(self, self.bbox_assigner, self.bbox_sampler)
        self.cascade = cascade
        self.iou_power = iou_power

    def loss(  # type: ignore[override]
        self, x: Sequence[Tensor], rpn_results_list: InstanceList, batch_data_samples: SampleList
    ) -> dict[str, Tensor]:
        objects = Objects.of(batch_data_samples)
        boxes = padded([proposals.bboxes for proposals in rpn_results_list])
        if self.bbox_sampler.add_gt_as_proposals:
            boxes = torch.cat([objects.boxes, boxes], dim=1)
        indices, matches = sample(match(boxes, has_area(boxes), objects, self.bbox_assigner), self.bbox_sampler)
        counted = matches.positive | matches.negative
        # The samples that only fill up the batch get a box that every coder and loss can take.
        boxes = torch.where(counted[..., None], rows_at(boxes, indices), boxes.new_tensor([0, 0, 1, 1]))

        rois = _as_rois(boxes)
        first = self.screen(x, rois)
        losses = {f"screen_{k}": v for k, v in self._losses(self.screen.head, first, rois, matches, objects).items()}
        if self.cascade:
            rois = self._moved(rois, first[1].detach())
            matches = match(rois[:, 1:].reshape(boxes.shape), counted, objects, self.bbox_assigner)
        if self.with_mask:
            images = zip(rois[:, 1:].reshape(boxes.shape), matches.objects, matches.positive, strict=True)
            positives = [(regions[rows], owners[rows]) for regions, owners, rows in images]
            losses |= loss_on_outlined(self, x, positives, [one.gt_instances for one in batch_data_samples])
        second = self.bbox_head(self.bbox_roi_extractor(x, rois))
        return losses | self._losses(self.bbox_head, second, rois, matches, objects)

    def _losses(
        self, head: BBoxHead, prediction: Prediction, rois: Tensor, matches: Matches, objects: Objects
    ) -> dict[str, Tensor]:
        logits, deltas = prediction
        loss_bbox, share = box_loss_and_shares(head, rois[:, 1:], deltas, matches, objects, self.iou_power)
        counted = (matches.positive | matches.negative).flatten().float()
        total = counted.sum().clamp(min=1)
        labels = objects.labels.gather(1, matches.objects).flatten()
        as_object = head.loss_cls(logits, labels, share, avg_factor=total)
        as_background = head.loss_cls(logits, torch.full_like(labels, head.num_classes), counted - share, total)
        return {"loss_cls": as_object + as_background, "loss_bbox": loss_bbox}

    def _moved(self, rois: Tensor, deltas: Tensor) -> Tensor:
        return torch.cat([rois[:, :1], self.bbox_head.bbox_coder.decode(rois[:, 1:], deltas)], dim=1)

    def _bbox_forward(self, x: Sequence[Tensor], rois: Tensor) -> dict[str, Tensor]:
        passes = (self.test_cfg or {}).get("passes", 1)
        if passes < 1:
            raise GBDError(f"model.test_cfg.rcnn.passes is {passes}. It must be at least 1.")
        first = self.screen(x, rois)

        def through_block(chosen: Tensor | slice) -> Prediction:
            start = rois[chosen]
            latest = self._moved(start, first[1][chosen]) if self.cascade else start
            for _ in range(passes):
                logits, deltas = predict_in_slices(self.bbox_roi_extractor, self.bbox_head, x, latest)
                latest = self._moved(latest, deltas)
            # Callers apply the deltas to the regions that they gave. An empty region has none, and stays in place.
            return logits, self.bbox_head.bbox_coder.encode(start[:, 1:], latest[:, 1:]).nan_to_num(0, 0, 0)

        threshold = screen_threshold(self.test_cfg)
        logits, deltas = refine(first, threshold, through_block) if threshold else through_block(slice(None))
        return {"cls_score": logits, "bbox_pred": deltas}
