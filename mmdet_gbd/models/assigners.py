"""Matching anchors and proposals to objects, in memory that does not grow with their product."""

import copy
from typing import Any

import torch
from mmdet.models.task_modules import AssignResult, MaxIoUAssigner
from mmdet.registry import TASK_UTILS
from mmengine.structures import InstanceData

_PAIRS = 2**20  # Overlaps that are computed at once. Each takes some 40 bytes meanwhile.
_CROWDED = 200  # Boxes in an image. With an FPN's 270,000 anchors, that many already take about 2 GB.


@TASK_UTILS.register_module()
class SlicedMaxIoUAssigner(MaxIoUAssigner):
    """`MaxIoUAssigner`, with the same arguments and results, which goes through a crowded image in slices."""

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
        **kwargs: Any,
    ) -> AssignResult:
        priors, count = pred_instances.priors, len(gt_instances)
        if count <= _CROWDED or not len(priors) or self.perm_repeat_gt_cfg is not None:
            return super().assign(pred_instances, gt_instances, gt_instances_ignore, **kwargs)

        # The thresholds look at one prior at a time.
        by_threshold = copy.copy(self)
        by_threshold.match_low_quality = False
        step = _PAIRS // count + 1
        slices = (InstanceData(priors=priors[start : start + step]) for start in range(0, len(priors), step))
        parts = [MaxIoUAssigner.assign(by_threshold, one, gt_instances, gt_instances_ignore) for one in slices]
        matches, overlaps = torch.cat([one.gt_inds for one in parts]), torch.cat([one.max_overlaps for one in parts])
        if self.match_low_quality:
            self._match_low_quality(matches, priors, gt_instances.bboxes, ignored=overlaps < 0)
        labels = torch.where(matches > 0, gt_instances.labels[(matches - 1).clamp(min=0)], -1)
        return AssignResult(count, matches, overlaps, labels)

    def _match_low_quality(self, matches: torch.Tensor, priors: Any, boxes: Any, ignored: torch.Tensor) -> None:
        """Hand each object the priors that overlap it most. Where two want the same one, the later object wins."""
        step = _PAIRS // len(priors) + 1
        for start in range(0, len(boxes), step):
            overlaps = self.iou_calculator(boxes[start : start + step], priors).masked_fill_(ignored, -1)
            best, first = overlaps.max(dim=1, keepdim=True)
            wanted = overlaps == best if self.gt_max_assign_all else first == torch.arange(len(priors)).to(first)
            numbers = torch.arange(start + 1, start + 1 + len(overlaps), device=matches.device)[:, None]
            claims = (wanted * (numbers * (best >= self.min_pos_iou))).amax(dim=0)
            matches.copy_(torch.where(claims > 0, claims, matches))


def slice_assigners(config: object) -> None:
    """Put `SlicedMaxIoUAssigner` in the place of every `MaxIoUAssigner` in a model's config, in place."""
    if isinstance(config, dict) and config.get("type") in ("MaxIoUAssigner", "mmdet.MaxIoUAssigner", MaxIoUAssigner):
        config["type"] = f"mmdet.{SlicedMaxIoUAssigner.__name__}"
    for child in config.values() if isinstance(config, dict) else config if isinstance(config, list | tuple) else ():
        slice_assigners(child)
