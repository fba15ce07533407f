"""Letting the RPN's confidence in a proposal count towards the scores of its detections.

The RoI head is trained on a few regions an image and the RPN on all of it, so the RPN knows the background better.
"""

from collections.abc import Mapping
from typing import Any

import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_gbd.errors import GBDError


def proposal_weights(proposals: InstanceData, test_cfg: Mapping[str, Any] | None) -> Tensor:
    """(R, 1): each proposal's score to the power `objectness_power` of `test_cfg.rcnn`, which is 0 unless set."""
    power = (test_cfg or {}).get("objectness_power", 0)
    if not power or not len(proposals):
        return proposals.bboxes.new_ones(len(proposals), 1, dtype=torch.float32)
    if power < 0 or "scores" not in proposals or not ((proposals.scores >= 0) & (proposals.scores <= 1)).all():
        raise GBDError(
            f"model.test_cfg.rcnn.objectness_power is {power}. It must be positive, and needs proposals with scores "
            "from 0 to 1, as an RPN gives. For other proposals, set it to 0."
        )
    return proposals.scores.float()[:, None] ** power


def weigh(scores: Tensor, weights: Tensor) -> Tensor:
    """Scale the classes' probabilities of (R, classes + 1). The background, which is last, takes what they lose."""
    return torch.cat([scores[:, :-1] * weights, scores[:, -1:] * weights + (1 - weights)], dim=1)
