"""An object's mask as the readers give it: polygons, which are lists of x y pairs in pixels, or COCO's run lengths."""

from collections.abc import Mapping, Sequence

import numpy as np
from pycocotools import mask as rle

from mmdet_gbd.datasets.records import corners_around

Mask = list | dict

_FARTHEST = 10  # in picture sizes. pycocotools takes memory for the whole length of a polygon's sides.


def is_outline(mask: Mask | None) -> bool:
    """Whether there is more to it than a box. Many converters write a box's own four corners as its polygon."""
    if not mask or isinstance(mask, dict) or len(mask) > 1 or len(mask[0]) not in (8, 10):
        return bool(mask)
    xs, ys = mask[0][::2], mask[0][1::2]
    return not len(set(xs)) == len(set(ys)) == 2 or len(set(zip(xs, ys, strict=True))) != 4


def has_outlines(infos: Sequence[Mapping]) -> bool:
    """Whether a data list has a mask to learn from."""
    return any(is_outline(one.get("mask")) and not one["ignore_flag"] for info in infos for one in info["instances"])


def filled_box(corners: Sequence[float]) -> Mask:
    x1, y1, x2, y2 = corners
    return [[x1, y1, x2, y1, x2, y2, x1, y2]]


def as_run_lengths(mask: Mask, height: int, width: int) -> dict:
    """In the compressed form that pycocotools computes with."""
    if isinstance(mask, list):
        return rle.merge(rle.frPyObjects(mask, height, width))
    return rle.frPyObjects(mask, height, width) if isinstance(mask["counts"], list) else mask


def run_lengths_of_patch(place: tuple[slice, slice], patch: np.ndarray, height: int, width: int) -> dict:
    """Of a mask that is `patch` in the rows and columns of `place`, in a time that does not grow with the picture."""
    columns, rows = np.nonzero(np.diff(patch.T, prepend=False, append=False))
    changes, times = np.unique((columns + place[1].start) * height + rows + place[0].start, return_counts=True)
    # A run that goes on from the foot of one column to the head of the next changes twice in one place.
    runs = np.diff(changes[(times == 1) & (changes < height * width)], prepend=0, append=height * width)
    return as_run_lengths({"size": [height, width], "counts": runs.tolist()}, height, width)


def why_damaged(mask: Mask, box: Sequence[float], height: int, width: int) -> str | None:
    """What is wrong with the mask of the object in `box`, if anything. pycocotools can hang on such a mask."""
    if isinstance(mask, dict):
        if list(mask["size"]) != [height, width]:
            return f"has the size {mask['size']}, where the picture's [height, width] is {[height, width]}"
        return None if _fills_its_size(mask) else "has run lengths that do not add up to its size"
    reach = _FARTHEST * max(height, width)
    if not all(isinstance(value, int | float) and abs(value) <= reach for polygon in mask for value in polygon):
        return "has a coordinate that is no number, or lies far outside the picture"
    x1, y1, x2, y2 = corners_around(mask)
    if x2 < box[0] or y2 < box[1] or x1 > box[2] or y1 > box[3]:
        return "lies wholly outside its box. Its coordinates must be in pixels"
    return None


def _fills_its_size(mask: dict) -> bool:
    counts = mask["counts"]
    if isinstance(counts, list):
        return all(isinstance(run, int | float) and run >= 0 for run in counts) and sum(counts) == np.prod(mask["size"])
    try:
        return isinstance(counts, str) and rle.encode(rle.decode(mask))["counts"].decode() == counts
    except ValueError:
        return False
