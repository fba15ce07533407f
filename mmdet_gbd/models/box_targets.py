"""What the heads that train a batch at once are taught about their B * N sampled boxes."""

import torch
from mmdet.models import BBoxHead, RPNHead
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor

from mmdet_gbd.models.batch_sampling import Matches, Objects, rows_at


def box_loss_and_shares(
    head: BBoxHead | RPNHead, priors: Tensor, deltas: Tensor, matches: Matches, objects: Objects, iou_power: float
) -> tuple[Tensor, Tensor]:
    """The loss of `deltas` (B * N, 4), and the target scores: a positive's IoU to the power, and 0 for the others."""
    positive = matches.positive.flatten()
    total = (matches.positive | matches.negative).float().sum().clamp(min=1)
    targets = torch.where(positive[:, None], rows_at(objects.boxes, matches.objects).flatten(0, 1), priors)
    boxes = head.bbox_coder.decode(priors, deltas)
    compared = (boxes, targets) if head.reg_decoded_bbox else (deltas, head.bbox_coder.encode(priors, targets))
    loss = head.loss_bbox(*compared, positive.float()[:, None].expand(-1, 4), avg_factor=total)
    return loss, positive * bbox_overlaps(boxes.detach(), targets, is_aligned=True) ** iou_power
