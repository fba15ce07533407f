"""Masks as COCO's run lengths: counts of unset and set pixels in turn, down each column from the left."""

from typing import Any

import numpy as np

from mmdet_gbd.tiling import PatchMasks


def run_lengths(masks: np.ndarray | PatchMasks, row: int) -> dict[str, Any]:
    """One of (D, H, W) masks as a COCO `segmentation`: its `size`, and its `counts` as compressed text."""
    from pycocotools import mask as rle

    _, height, width = masks.shape
    if isinstance(masks, PatchMasks):  # Filling a large picture for each of its objects would take minutes.
        encoded = rle.frPyObjects({"size": [height, width], "counts": _counts(masks, row)}, height, width)
    else:
        encoded = rle.encode(np.asfortranarray(masks[row], np.uint8))
    return {"size": [height, width], "counts": encoded["counts"].decode()}


def _counts(masks: PatchMasks, row: int) -> list[int]:
    _, height, width = masks.shape
    (rows, columns), patch = masks.patch(row)
    x, y = np.nonzero(np.diff(patch.T, prepend=False, append=False))
    changes, times = np.unique((x + columns.start) * height + y + rows.start, return_counts=True)
    # A run that goes on from the foot of one column to the head of the next has not changed there.
    changes = changes[(times == 1) & (changes < height * width)]
    return np.diff(changes, prepend=0, append=height * width).tolist()
