"""Matching and sampling the anchors or proposals of a whole batch at once.

MMDetection takes one image at a time, in shapes that depend on the data, so a GPU waits for Python dozens of times an
image. Here every shape is known beforehand. B images, P priors, G objects, N samples. Boxes are x1 y1 x2 y2, and images
with fewer than the others are padded with empty ones.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models.task_modules import MaxIoUAssigner, RandomSampler
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_overlaps, get_box_tensor
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mmdet_gbd.errors import GBDError

_PAIRS_ON_CPU = 2**20  # Overlaps that are computed at once. Each takes some 40 bytes meanwhile.
_PAIRS_ON_GPU = 2**24


def padded(rows: Sequence[Tensor]) -> Tensor:
    """Stack tensors of any lengths, filled up with zeros to the longest, and to at least one row."""
    return pad_sequence([*rows, rows[0].new_zeros(1, *rows[0].shape[1:])], batch_first=True)[:-1]


def rows_at(values: Tensor, indices: Tensor) -> Tensor:
    """(B, P, ...) and (B, N) to (B, N, ...)."""
    return values[torch.arange(len(values), device=values.device)[:, None], indices]


def has_area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] > boxes[..., :2]).all(dim=-1)


class Objects(NamedTuple):
    boxes: Tensor  # (B, G, 4)
    labels: Tensor  # (B, G)
    ignored: Tensor | None  # (B, any, 4): crowds and difficult objects, if the batch has any

    @classmethod
    def of(cls, samples: SampleList) -> "Objects":
        boxes = [get_box_tensor(sample.gt_instances.bboxes) for sample in samples]
        ignored = [
            get_box_tensor(sample.ignored_instances.bboxes) if sample.get("ignored_instances") else own[:0]
            for sample, own in zip(samples, boxes, strict=True)
        ]
        labels = padded([sample.gt_instances.labels for sample in samples])
        return cls(padded(boxes), labels, padded(ignored) if any(map(len, ignored)) else None)


class Matches(NamedTuple):
    """Each is (B, P). A prior that is neither positive nor negative takes no part in a loss."""

    positive: Tensor
    negative: Tensor
    objects: Tensor  # the index of a positive's object

    def at(self, indices: Tensor) -> "Matches":
        return Matches(*(values.gather(1, indices) for values in self))


def check_settings(owner: object, assigner: Any, sampler: Any) -> None:
    """Refuse an assigner or a sampler whose rules `match` and `sample` do not follow."""
    assigns = isinstance(assigner, MaxIoUAssigner) and not isinstance(assigner.neg_iou_thr, tuple)
    if not (assigns and type(sampler) is RandomSampler and sampler.neg_pos_ub < 0):
        raise GBDError(
            f"{type(owner).__name__}: expected a MaxIoUAssigner with one neg_iou_thr and a RandomSampler without "
            f"neg_pos_ub, got {type(assigner).__name__} and {type(sampler).__name__}."
        )


def match(priors: Tensor, usable: Tensor, objects: Objects, assigner: MaxIoUAssigner) -> Matches:
    """What `assigner` makes of those `priors` (B, P, 4) that are `usable` (B, P). Crowds are taken in slices."""
    step = (_PAIRS_ON_CPU if priors.device.type == "cpu" else _PAIRS_ON_GPU) // usable.numel() + 1
    if assigner.ignore_iof_thr > 0 and objects.ignored is not None:
        for regions in objects.ignored.split(step, dim=1):
            usable = usable & (bbox_overlaps(priors, regions, "iof").amax(dim=2) <= assigner.ignore_iof_thr)
    best = priors.new_full(usable.shape, -1)
    nearest = claims = torch.zeros_like(usable, dtype=torch.long)  # A claim is an object's index plus one.
    for start in range(0, objects.boxes.shape[1], step):
        overlaps = bbox_overlaps(objects.boxes[:, start : start + step], priors).masked_fill(~usable[:, None], -1)
        overlap, index = overlaps.max(dim=1)
        best, nearest = torch.maximum(best, overlap), torch.where(overlap > best, index + start, nearest)
        if assigner.match_low_quality:  # An object claims the priors that overlap it most, and a later claim wins.
            most = overlaps.amax(dim=2, keepdim=True)
            wanted = (overlaps == most) & ((most >= assigner.min_pos_iou) & (most > 0))
            numbers = torch.arange(start + 1, start + 1 + overlaps.shape[1], device=priors.device)
            claims = torch.maximum(claims, (wanted * numbers[:, None]).amax(dim=1))
    positive = (best >= assigner.pos_iou_thr) | (claims > 0)
    negative = usable & (best < assigner.neg_iou_thr) & ~positive
    return Matches(positive, negative, torch.where(claims > 0, claims - 1, nearest))


def sample(matches: Matches, sampler: RandomSampler) -> tuple[Tensor, Matches]:
    """The indices (B, N) of a random sample, and its matches. Where too few qualify, the rest are neither kind."""
    # From the CPU's generator, as in MMDetection, so that a seed gives the same sample on every device.
    luck = torch.rand(matches.positive.shape[1]).to(matches.positive.device, non_blocking=True)
    count = min(sampler.num, len(luck))
    luckiest = (luck + 2 * matches.positive).topk(min(int(sampler.num * sampler.pos_fraction), count)).indices
    positive = matches.positive & torch.zeros_like(matches.positive).scatter(1, luckiest, True)
    indices = (luck + 4 * positive + 2 * matches.negative).topk(count).indices
    return indices, matches._replace(positive=positive).at(indices)
