"""Whether ONNX Runtime's results on a photo are PyTorch's. Boxes are x1 y1 x2 y2."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import skimage.data

from mmdet_gbd.errors import GBDError
from mmdet_gbd.tiling import Found

_SCORE_TOLERANCE = 2e-3
_PIXEL_TOLERANCE = 0.5
_MASK_TOLERANCE = 0.01  # The share of the masks' pixels
_UNPAIRED_SHARE = 0.1


class Agreement(NamedTuple):
    """The largest differences found."""

    score: float
    pixels: float  # In a box's coordinate


def photo(name: str, width: int, height: int) -> np.ndarray:
    """One of the photos that are installed with scikit-image, as uint8 BGR."""
    return cv2.resize(getattr(skimage.data, name)()[..., ::-1], (width, height), interpolation=cv2.INTER_AREA)


def _differs(how: str) -> GBDError:
    return GBDError(
        f"ONNX Runtime differs from PyTorch {how}. A layer may depend on the picture in a way that a trace cannot keep."
    )


def compare_regions(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> Agreement:
    """Each is the scores and the refined boxes of the same regions. Refuse any difference beyond the tolerances."""
    score, pixels = (
        float(np.abs(a - b).max()) if a.shape == b.shape else np.inf for a, b in zip(ours, theirs, strict=True)
    )
    if not (score <= _SCORE_TOLERANCE and pixels <= _PIXEL_TOLERANCE):
        raise _differs(f"by {score:.2g} in a score and {pixels:.2g} pixels in a box")
    return Agreement(score, pixels)


def compare_detections(ours: Found, theirs: Found) -> Agreement:
    """Pair the detections, and refuse if over a tenth have no partner within the tolerances.

    A few may have none, because rounding can tip a threshold, or the order of two nearly equal scores in NMS.
    """
    scores = np.abs(ours.scores[:, None] - theirs.scores)
    pixels = np.abs(ours.boxes[:, None] - theirs.boxes).max(axis=2)
    close = (ours.labels[:, None] == theirs.labels) & (scores <= _SCORE_TOLERANCE) & (pixels <= _PIXEL_TOLERANCE)
    unpaired = max(int((~close.any(axis=axis)).sum()) for axis in (0, 1))
    if unpaired > _UNPAIRED_SHARE * max(close.shape):
        raise _differs(f"in {unpaired} of a photo's {max(close.shape)} detections")
    if not (rows := np.flatnonzero(close.any(axis=1))).size:
        return Agreement(0, 0)
    columns = np.where(close, pixels, np.inf)[rows].argmin(axis=1)
    if isinstance(ours.masks, np.ndarray) and isinstance(theirs.masks, np.ndarray):
        wrong = sum(np.count_nonzero(ours.masks[a] ^ theirs.masks[b]) for a, b in zip(rows, columns, strict=True))
        if wrong > _MASK_TOLERANCE * np.count_nonzero(theirs.masks) + len(rows):
            raise _differs(f"in {wrong:,} pixels of a photo's masks")
    return Agreement(float(scores[rows, columns].max()), float(pixels[rows, columns].max()))
