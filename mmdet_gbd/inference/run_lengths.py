"""A detection's mask as `predictions.json` holds it."""

from typing import Any

import numpy as np

from mmdet_gbd.datasets.masks import run_lengths_of, run_lengths_of_patch
from mmdet_gbd.tiling import PatchMasks


def run_lengths(masks: np.ndarray | PatchMasks, row: int) -> dict[str, Any]:
    """One of (D, H, W) masks as a COCO `segmentation`: its `size`, and its `counts` as compressed text."""
    _, height, width = masks.shape
    if isinstance(masks, PatchMasks):
        encoded = run_lengths_of_patch(*masks.patch(row), height, width)
    else:
        encoded = run_lengths_of(masks[row])
    return {"size": [height, width], "counts": encoded["counts"].decode()}
