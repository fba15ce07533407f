"""GBD for a trained Faster, Mask or Cascade R-CNN.

The stock heads stay as they are, under the same names, so a stock checkpoint loads whole. They also serve as the
screen. A GBD branch beside each box head improves the predictions for the regions that pass it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.roi_heads import CascadeRoIHead, StandardRoIHead
from mmdet.models.task_modules import SamplingResult
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox2roi
from mmdet.utils import ConfigType, MultiConfig, OptConfigType
from mmengine.model import ModuleList
from torch import Tensor

from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.roi_heads.postprocessing import PostprocessingMixin
from mmdet_gbd.models.roi_heads.screening import Prediction, refine, screen_threshold
from mmdet_gbd.models.roi_heads.side_head import SideHead

_BLOCK = {"type": "GatedBiDirectionalNeck", "shortcut": 0.5}


class GBDBranch(SideHead):
    """A whole GBD head, whose logits and box deltas are averaged with the stock head's.

    Its share of the average is stored with the weights. It starts at 0, so that an untrained branch changes nothing,
    and training raises it to `share` over `ramp_steps` steps. A share learnt on the training images comes out too low,
    because the stock head has seen them more often.
    """

    share: Tensor

    def __init__(
        self,
        host_extractor: ConfigType,
        host_head: ConfigType,
        paddings: Sequence[float] = (-0.2, 0.2, 0.8, 1.7),
        block: OptConfigType = _BLOCK,
        share: float = 0.5,
        ramp_steps: int = 1000,
        **sizes: Any,
    ) -> None:
        block = None if block is None else {**_BLOCK, **block}
        super().__init__(host_extractor, host_head, paddings=paddings, block=block, **sizes)
        if self.head.custom_cls_channels:
            raise GBDError(f"The GBD drop-in needs a softmax classifier, and got {host_head['loss_cls']['type']}.")
        self.final_share, self.ramp_steps = share, max(1, ramp_steps)
        self.register_buffer("share", torch.zeros(()))

    def _mix(self, stock: Prediction, own: Prediction) -> Prediction:
        logits, deltas = (torch.lerp(a.float(), b, self.share) for a, b in zip(stock, own, strict=True))
        return logits, deltas

    def mix_into(self, results: dict[str, Any], feats: Sequence[Tensor], rois: Tensor, threshold: float) -> None:
        """Update a stock `_bbox_forward`'s results, for the regions that pass `threshold`."""
        logits, deltas = results["cls_score"], results["bbox_pred"]

        def mixed(chosen: Tensor) -> Prediction:
            return self._mix((logits[chosen], deltas[chosen]), self(feats, rois[chosen]))

        results["cls_score"], results["bbox_pred"] = refine((logits, deltas), threshold, mixed)

    def add_losses(
        self, results: dict[str, Any], feats: Sequence[Tensor], rois: Tensor, targets: Sequence[Tensor]
    ) -> None:
        """Add the branch's losses to a stock `bbox_loss`'s results.

        The branch learns the whole task, not the stock head's errors, of which few are left on the training images.
        """
        own = self(feats, rois)
        results["loss_bbox"] |= self.loss("gbd", own, rois, targets)
        with torch.no_grad():
            self.share.add_(self.final_share / self.ramp_steps).clamp_(max=self.final_share)
            # A cascade's next stage starts from these, as it will at inference.
            results["cls_score"], results["bbox_pred"] = self._mix((results["cls_score"], results["bbox_pred"]), own)


@MODELS.register_module()
class GBDStandardRoIHead(PostprocessingMixin, StandardRoIHead):
    """The drop-in for `StandardRoIHead`, as in Faster and Mask R-CNN.

    Args:
        gbd: settings of the branch: `channels`, `widths`, `paddings`, `block`, `share` and `ramp_steps`.
        kwargs: as for `StandardRoIHead`.
    """

    def __init__(
        self, bbox_roi_extractor: ConfigType, bbox_head: ConfigType, gbd: OptConfigType = None, **kwargs: Any
    ) -> None:
        super().__init__(bbox_roi_extractor=bbox_roi_extractor, bbox_head=bbox_head, **kwargs)
        self.gbd = GBDBranch(bbox_roi_extractor, bbox_head, **(gbd or {}))

    def _bbox_forward(self, x: Sequence[Tensor], rois: Tensor) -> dict[str, Any]:
        results = super()._bbox_forward(x, rois)
        if not self.training:
            self.gbd.mix_into(results, x, rois, screen_threshold(self.test_cfg))
        return results

    def bbox_loss(self, x: Sequence[Tensor], sampling_results: list[SamplingResult]) -> dict[str, Any]:
        results = super().bbox_loss(x, sampling_results)
        rois = bbox2roi([result.priors for result in sampling_results])
        self.gbd.add_losses(results, x, rois, self.bbox_head.get_targets(sampling_results, self.train_cfg))
        return results


@MODELS.register_module()
class GBDCascadeRoIHead(PostprocessingMixin, CascadeRoIHead):
    """The drop-in for `CascadeRoIHead`, with a branch at each stage. `gbd` is as for `GBDStandardRoIHead`."""

    def __init__(
        self, bbox_roi_extractor: MultiConfig, bbox_head: MultiConfig, gbd: OptConfigType = None, **kwargs: Any
    ) -> None:
        super().__init__(bbox_roi_extractor=bbox_roi_extractor, bbox_head=bbox_head, **kwargs)
        extractors, heads = (
            cfg if isinstance(cfg, list) else [cfg] * self.num_stages for cfg in (bbox_roi_extractor, bbox_head)
        )
        self.gbd = ModuleList(GBDBranch(*stage, **(gbd or {})) for stage in zip(extractors, heads, strict=True))

    def _bbox_forward(self, stage: int, x: Sequence[Tensor], rois: Tensor) -> dict[str, Any]:
        results = super()._bbox_forward(stage, x, rois)
        if not self.training:
            self.gbd[stage].mix_into(results, x, rois, screen_threshold(self.test_cfg))
        return results

    def bbox_loss(self, stage: int, x: Sequence[Tensor], sampling_results: list[SamplingResult]) -> dict[str, Any]:
        results = super().bbox_loss(stage, x, sampling_results)
        self.gbd[stage].add_losses(results, x, results["rois"], results["bbox_targets"])
        return results
