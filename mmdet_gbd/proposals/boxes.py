"""What counts as one image's proposals: (N, 4) float32, x1 y1 x2 y2 in the image's own pixels from 0, best first."""

from typing import Any

import numpy as np

from mmdet_gbd.errors import GBDError

MAX_PROPOSALS = 100_000  # an image; selective search's slowest published setting gives about a tenth of this


def ranked_boxes(boxes: Any, scores: Any = None, *, origin: str) -> np.ndarray:
    """Check (N, 4) boxes, or (N, 5) with the score last, and sort them by score if there is one.

    `origin` says, in errors, where they came from.
    """
    try:
        boxes = np.asarray(boxes, np.float32)
        scores = None if scores is None else np.asarray(scores, np.float32).ravel()
    except (TypeError, ValueError) as error:
        raise GBDError(f"{origin}: the proposals are not an array of numbers.") from error
    if boxes.size == 0:
        return np.zeros((0, 4), np.float32)
    if boxes.ndim != 2 or boxes.shape[1] not in (4, 5):
        raise GBDError(f"{origin}: expected proposals of shape (N, 4) or (N, 5), found {boxes.shape}.")
    if len(boxes) > MAX_PROPOSALS:
        raise GBDError(f"{origin}: {len(boxes):,} proposals for one image; the limit is {MAX_PROPOSALS:,}.")
    if not np.isfinite(boxes).all():
        raise GBDError(f"{origin}: the proposals hold NaN or infinite values.")
    if scores is None and boxes.shape[1] == 5:
        scores = boxes[:, 4]
    if scores is None:
        return boxes
    if len(scores) != len(boxes):
        raise GBDError(f"{origin}: {len(boxes)} proposals but {len(scores)} scores.")
    return boxes[np.argsort(-scores, kind="stable"), :4]


def rank_scores(count: int) -> np.ndarray:
    """Falling scores for ranked boxes, where MMDetection wants some."""
    return np.linspace(1, 0, count, endpoint=False, dtype=np.float32)
