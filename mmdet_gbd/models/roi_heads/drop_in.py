"""GBD for a trained Faster, Mask or Cascade R-CNN.

The stock heads stay as they are, under the same names, so a stock checkpoint loads whole. They also serve as the
screen. A GBD branch beside each box head improves the predictions that may matter.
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
from torch import Tensor, nn

from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.roi_heads.screening import Prediction, refine, screen_threshold
from mmdet_gbd.models.roi_heads.side_head import SideHead

_DEFAULTS: dict[str, Any] = {
    "paddings": (-0.2, 0.2, 0.8, 1.7),
    "block": {"type": "GatedBiDirectionalNeck", "shortcut": 0.5},
}


class GBDBranch(SideHead):
    """A whole GBD head, whose share in the stock head's logits and box deltas is learnt and starts at zero."""

    def __init__(self, host_extractor: ConfigType, host_head: ConfigType, options: OptConfigType) -> None:
        options = dict(options or {})
        self.residual = options.pop("residual", False)
        block = options.get("block", {})
        options["block"] = None if block is None else {**_DEFAULTS["block"], **block}
        super().__init__(host_extractor, host_head, **{**_DEFAULTS, **options})
        if self.head.custom_cls_channels:
            raise GBDError(f"The GBD drop-in needs a softmax classifier, and got {host_head['loss_cls']['type']}.")
        self.share = nn.Parameter(torch.zeros(2))
        if self.residual:
            self.head.init_cfg = [dict(type="Constant", val=0, override=dict(name=n)) for n in ("fc_cls", "fc_reg")]

    def _mix(self, stock: Prediction, own: Prediction) -> Prediction:
        if self.residual:
            return stock[0] + own[0], stock[1] + own[1]
        logits, deltas = (torch.lerp(a.float(), b, share) for a, b, share in zip(stock, own, self.share, strict=True))
        return logits, deltas

    def improve(self, results: dict[str, Any], feats: Sequence[Tensor], rois: Tensor, threshold: float) -> None:
        """Update a stock `_bbox_forward`'s results, for the regions that pass `threshold`."""
        logits, deltas = results["cls_score"], results["bbox_pred"]

        def mixed(chosen: Tensor) -> Prediction:
            return self._mix((logits[chosen], deltas[chosen]), self(feats, rois[chosen]))

        results["cls_score"], results["bbox_pred"] = refine((logits, deltas), threshold, mixed)

    def learn(self, results: dict[str, Any], feats: Sequence[Tensor], rois: Tensor, targets: Sequence[Tensor]) -> None:
        """Add the branch's losses to a stock `bbox_loss`'s results.

        The branch learns the whole task, not the stock head's errors, of which few are left on the training images.
        The mixture's loss trains the shares alone.
        """
        own = self(feats, rois)
        stock = results["cls_score"].detach(), results["bbox_pred"].detach()
        if self.residual:
            results["loss_bbox"] |= self.loss("gbd", self._mix(stock, own), rois, targets)
            return
        mixed = self._mix(stock, (own[0].detach(), own[1].detach()))
        results["loss_bbox"] |= self.loss("gbd", own, rois, targets) | self.loss("mixed", mixed, rois, targets)
        results["cls_score"], results["bbox_pred"] = (values.detach() for values in mixed)  # For a cascade's next stage


@MODELS.register_module()
class GBDStandardRoIHead(StandardRoIHead):
    """The drop-in for `StandardRoIHead`, as in Faster and Mask R-CNN.

    Args:
        gbd: settings of the branch: `channels`, `widths`, `paddings`, and `block` for `GatedBiDirectionalNeck`'s.
        kwargs: as for `StandardRoIHead`.
    """

    def __init__(
        self, bbox_roi_extractor: ConfigType, bbox_head: ConfigType, gbd: OptConfigType = None, **kwargs: Any
    ) -> None:
        super().__init__(bbox_roi_extractor=bbox_roi_extractor, bbox_head=bbox_head, **kwargs)
        self.gbd = GBDBranch(bbox_roi_extractor, bbox_head, gbd)

    def _bbox_forward(self, x: Sequence[Tensor], rois: Tensor) -> dict[str, Any]:
        results = super()._bbox_forward(x, rois)
        if not self.training:
            self.gbd.improve(results, x, rois, screen_threshold(self.test_cfg))
        return results

    def bbox_loss(self, x: Sequence[Tensor], sampling_results: list[SamplingResult]) -> dict[str, Any]:
        results = super().bbox_loss(x, sampling_results)
        rois = bbox2roi([result.priors for result in sampling_results])
        self.gbd.learn(results, x, rois, self.bbox_head.get_targets(sampling_results, self.train_cfg))
        return results


@MODELS.register_module()
class GBDCascadeRoIHead(CascadeRoIHead):
    """The drop-in for `CascadeRoIHead`, with a branch at each stage. `gbd` is as for `GBDStandardRoIHead`."""

    def __init__(
        self, bbox_roi_extractor: MultiConfig, bbox_head: MultiConfig, gbd: OptConfigType = None, **kwargs: Any
    ) -> None:
        super().__init__(bbox_roi_extractor=bbox_roi_extractor, bbox_head=bbox_head, **kwargs)
        extractors, heads = (
            cfg if isinstance(cfg, list) else [cfg] * self.num_stages for cfg in (bbox_roi_extractor, bbox_head)
        )
        self.gbd = ModuleList(GBDBranch(*stage, gbd) for stage in zip(extractors, heads, strict=True))

    def _bbox_forward(self, stage: int, x: Sequence[Tensor], rois: Tensor) -> dict[str, Any]:
        results = super()._bbox_forward(stage, x, rois)
        if not self.training:
            self.gbd[stage].improve(results, x, rois, screen_threshold(self.test_cfg))
        return results

    def bbox_loss(self, stage: int, x: Sequence[Tensor], sampling_results: list[SamplingResult]) -> dict[str, Any]:
        results = super().bbox_loss(stage, x, sampling_results)
        self.gbd[stage].learn(results, x, results["rois"], results["bbox_targets"])
        return results
