"""The loss of MMDetection's mask branch, where some objects have only a box."""

from collections.abc import Sequence

import torch
from mmdet.models.roi_heads import StandardRoIHead
from mmdet.utils import InstanceList
from mmengine.structures import InstanceData
from torch import Tensor


def loss_on_outlined(
    head: StandardRoIHead, x: Sequence[Tensor], positives: Sequence[tuple[Tensor, Tensor]], truths: InstanceList
) -> dict[str, Tensor]:
    """`loss_mask`, from the regions whose object has a mask that is not empty.

    Args:
        head: its `train_cfg.mask_regions`, if set, is the most regions that an image gives, chosen at random.
        x: the feature maps.
        positives: for each image, boxes (P, 4) in the network's input, and the index (P,) of each one's object.
        truths: each image's objects.
    """
    samples = []
    for (boxes, owners), truth in zip(positives, truths, strict=True):
        rows = torch.from_numpy(truth.masks.areas > 0)[owners.cpu()].nonzero()[:, 0]
        rows = rows[torch.randperm(len(rows))[: head.train_cfg.get("mask_regions")]].to(boxes.device)
        # MMDetection clips the boxes of its targets, and would pool from them as they are.
        inside = boxes[rows].clamp(min=0).minimum(boxes.new_tensor([truth.masks.width, truth.masks.height] * 2))
        theirs = owners[rows]
        samples.append(InstanceData(pos_priors=inside, pos_assigned_gt_inds=theirs, pos_gt_labels=truth.labels[theirs]))
    return StandardRoIHead.mask_loss(head, x, samples, None, truths)["loss_mask"]
