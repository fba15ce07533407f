"""Merging the detections from several views of an image."""

import torch
from mmdet.models import DetTTAModel
from mmdet.structures import DetDataSample, SampleList

from mmdet_gbd.errors import GBDError
from mmdet_gbd.ops.voting import vote


class BoxVotingTTA(DetTTAModel):
    """MMDetection's NMS across views, after which each box moves to the score-weighted mean of its voters.

    The voters are all views' boxes of the same class that overlap it by at least `tta_cfg.vote_iou`.
    """

    def _merge_single_sample(self, data_samples: SampleList) -> DetDataSample:
        views = [sample.get("pred_instances") for sample in data_samples]
        if views[0] is None or "masks" in views[0]:
            raise GBDError("--tta merges boxes, and this model predicts masks. Test it without --tta.")
        boxes, scores = self.merge_aug_bboxes(
            [view.bboxes for view in views], [view.scores for view in views], [one.metainfo for one in data_samples]
        )
        labels = torch.cat([view.labels for view in views])
        merged = super()._merge_single_sample(data_samples)
        kept = merged.pred_instances
        kept.bboxes = vote(kept.bboxes, kept.labels, boxes, scores, labels, self.tta_cfg.vote_iou)
        return merged
