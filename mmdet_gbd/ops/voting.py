"""Box voting (Gidaris and Komodakis, 2015). Boxes are x1 y1 x2 y2."""

import torch
from torch import Tensor
from torchvision.ops import box_iou


def vote(kept: Tensor, kept_labels: Tensor, boxes: Tensor, scores: Tensor, labels: Tensor, min_iou: float) -> Tensor:
    """Move each kept box to the score-weighted mean of the `boxes` of its class that overlap it by `min_iou`."""
    voters = (box_iou(kept, boxes) >= min_iou) & (kept_labels[:, None] == labels)
    weights = (voters * scores.float())[..., None]
    # No matrix product, which autocast would round to a few pixels. A box without area has no voters.
    total = weights.sum(1)
    return torch.where(total > 0, (weights * boxes).sum(1) / total, kept)
