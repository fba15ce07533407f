"""Proposal recall."""

from collections.abc import Iterable

import numpy as np
from mmdet.evaluation.functional import bbox_overlaps

BUDGETS = (100, 300, 1000)


def first_hits(images: Iterable[tuple[np.ndarray, np.ndarray]], iou: float = 0.5) -> np.ndarray:
    """For every object, the rank from 1 of the first proposal that overlaps it by `iou`, or infinity.

    Args:
        images: for each image, its (G, 4) objects and its (N, 4) proposals, best first.
    """
    ranks = [
        np.where(bbox_overlaps(objects, boxes) >= iou, np.arange(1.0, len(boxes) + 1), np.inf).min(1, initial=np.inf)
        for objects, boxes in images
    ]
    return np.concatenate([np.empty(0), *ranks])


def proposal_recall(images: Iterable[tuple[np.ndarray, np.ndarray]], iou: float = 0.5) -> dict[str, float]:
    """The share of objects covered by each image's best 100, 300, 1000 and all proposals; empty without objects."""
    ranks = first_hits(images, iou)
    covered = {str(budget): ranks <= budget for budget in BUDGETS} | {"all": np.isfinite(ranks)}
    return {name: float(hits.mean()) for name, hits in covered.items() if len(hits)}
