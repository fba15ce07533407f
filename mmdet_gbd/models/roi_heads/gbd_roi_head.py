"""The RoI head of the paper's detector."""

from collections.abc import Sequence
from typing import Any

from mmdet.models.roi_heads import StandardRoIHead
from mmdet.models.task_modules import SamplingResult
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox2roi
from mmdet.utils import ConfigType, InstanceList, OptConfigType
from torch import Tensor

from mmdet_gbd.models.roi_heads.mask_loss import loss_on_outlined
from mmdet_gbd.models.roi_heads.postprocessing import PostprocessingMixin
from mmdet_gbd.models.roi_heads.screening import Prediction, predict_in_slices, refine, screen_threshold
from mmdet_gbd.models.roi_heads.side_head import SideHead


@MODELS.register_module()
class GBDRoIHead(PostprocessingMixin, StandardRoIHead):
    """`StandardRoIHead` for a `MultiContextRoIExtractor` and a `GBDBBoxHead`, with bounded memory at inference.

    Args:
        screen: `dict(channels=..., widths=...)` adds a cheap head. It learns from the same regions, on detached
            features, so the rest of the network trains as it would without. At inference only the regions that it
            gives at least `test_cfg.screen_thr` of being an object go through the block; 0 sends all of them.
        kwargs: as for `StandardRoIHead`.
    """

    def __init__(
        self, bbox_roi_extractor: ConfigType, bbox_head: ConfigType, screen: OptConfigType = None, **kwargs: Any
    ) -> None:
        super().__init__(bbox_roi_extractor=bbox_roi_extractor, bbox_head=bbox_head, **kwargs)
        self.screen = None if screen is None else SideHead(bbox_roi_extractor, bbox_head, **screen)

    def init_bbox_head(self, bbox_roi_extractor: ConfigType, bbox_head: ConfigType) -> None:
        self.bbox_roi_extractor = MODELS.build(bbox_roi_extractor)
        self.bbox_head = MODELS.build(bbox_head, default_args={"num_contexts": self.bbox_roi_extractor.num_contexts})

    def loss(self, x: Sequence[Tensor], rpn_results_list: InstanceList, *args: Any) -> dict[str, Tensor]:
        # `StandardRoIHead` takes the boxes out of the proposals that it is given.
        return super().loss(x, [proposals.clone() for proposals in rpn_results_list], *args)

    def bbox_loss(self, x: Sequence[Tensor], sampling_results: list[SamplingResult]) -> dict[str, Any]:
        rois = bbox2roi([result.priors for result in sampling_results])
        targets = self.bbox_head.get_targets(sampling_results, self.train_cfg)
        contexts = self.bbox_roi_extractor(x, rois)
        losses = self.bbox_head.loss(*self.bbox_head(contexts), rois, *targets)
        if self.screen is not None:
            losses |= self.screen.loss("screen", self.screen([level.detach() for level in x], rois), rois, targets)
        return {"loss_bbox": losses, "bbox_feats": contexts}

    def mask_loss(
        self, x: Sequence[Tensor], sampling_results: list[SamplingResult], bbox_feats: Tensor, truths: InstanceList
    ) -> dict[str, Any]:
        positives = [(result.pos_priors, result.pos_assigned_gt_inds) for result in sampling_results]
        return {"loss_mask": loss_on_outlined(self, x, positives, truths)}

    def _bbox_forward(self, x: Sequence[Tensor], rois: Tensor) -> dict[str, Tensor]:
        def through_block(chosen: Tensor | slice) -> Prediction:
            return predict_in_slices(self.bbox_roi_extractor, self.bbox_head, x, rois[chosen])

        threshold = screen_threshold(self.test_cfg)
        if self.screen is None or threshold == 0:
            logits, deltas = through_block(slice(None))
        else:
            logits, deltas = refine(self.screen(x, rois), threshold, through_block)
        return {"cls_score": logits, "bbox_pred": deltas}
