"""Averaging several detectors over the same proposals, as in section 4.3.

R proposals of one image.
"""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import TwoStageDetector
from mmdet.structures import SampleList
from mmdet.utils import InstanceList
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.roi_heads.postprocessing import boxes_by_class, select_detections


def require_box_detector(model: nn.Module, name: str) -> None:
    """Refuse a model that has no RoI head to score given proposals with, or that also predicts masks."""
    if not isinstance(model, TwoStageDetector) or not model.with_roi_head or model.with_mask:
        raise GBDError(f"{name}: averaging needs a Fast, Faster or Cascade R-CNN without a mask head.")


def proposals_of(model: TwoStageDetector, feats: Sequence[Tensor], samples: SampleList) -> InstanceList:
    """The proposals that the samples bring, or else the model's own."""
    if "proposals" in samples[0]:
        return [sample.proposals for sample in samples]
    return model.rpn_head.predict(feats, samples, rescale=False)


def score_proposals(
    model: TwoStageDetector, feats: Sequence[Tensor], samples: SampleList, proposals: InstanceList
) -> InstanceList:
    """Before NMS: `scores` (R, classes + 1), and `bboxes` (R, 4) or (R, classes * 4) in the original image's pixels."""
    return model.roi_head.predict_bbox(feats, [sample.metainfo for sample in samples], proposals, None, rescale=True)


class ScoreAverage(nn.Module):
    """The mean of the members' probabilities and of their boxes, for each proposal and class, and then one NMS.

    The first member's proposals and test settings serve for all. Each normalises the image in its own way.
    """

    def __init__(self, members: Sequence[TwoStageDetector]) -> None:
        super().__init__()
        self.members: Any = nn.ModuleList(members)
        self.test_cfg = members[0].test_cfg

    def test_step(self, data: dict[str, Any]) -> SampleList:
        proposals, predictions = None, []
        for member in self.members:
            batch = member.data_preprocessor(data, False)
            feats, samples = member.extract_feat(batch["inputs"]), batch["data_samples"]
            if proposals is None:
                proposals = proposals_of(member, feats, samples)
            predictions.append(score_proposals(member, feats, samples, proposals))
        return member.add_pred_to_datasample(samples, [self._merge(image) for image in zip(*predictions, strict=True)])

    def _merge(self, predictions: Sequence[InstanceData]) -> InstanceData:
        scores = torch.stack([one.scores.float() for one in predictions]).mean(0)
        boxes = torch.stack(torch.broadcast_tensors(*(boxes_by_class(one).float() for one in predictions))).mean(0)
        return select_detections(scores, boxes, self.test_cfg.rcnn).instances()
