"""Knowing how a pipeline has moved its image.

MMDetection's resizes, flips, `RandomCrop`, rotations, shears and translations record their move in
`homography_matrix`. `track_transforms` makes its other transforms record theirs too, or else leave their name, so that
proposals are either moved or refused. What those transforms do to images and annotations stays the same.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

import mmcv.transforms
import numpy as np
from mmdet.datasets import transforms
from mmdet.evaluation.functional import bbox_overlaps

from mmdet_gbd.errors import GBDError

ORIGINAL_IMAGE = "ori_img"  # an image that came as an array, before any transform
PLACED_WITH = "proposals_matrix"  # the matrix that the proposals have been moved by
_UNTRACKED = "untracked_transform"
_VISIBLE = "ori_visible"  # (1, 4): the part of the original image that crops have left

_CANNOT_FOLLOW = (
    *(transforms.Albu, transforms.CachedMixUp, transforms.CachedMosaic, transforms.CopyPaste, transforms.InstaBoost),
    *(transforms.MixUp, transforms.Mosaic, transforms.RandomAffine, transforms.RandomCenterCropPad),
    *(transforms.RandomShift, mmcv.transforms.CenterCrop, mmcv.transforms.Resize),
)


def current_matrix(results: dict) -> np.ndarray:
    """The 3x3 matrix from the original image's pixels to the present image's."""
    if _UNTRACKED in results:
        raise GBDError(f"Proposals cannot follow {results[_UNTRACKED]}. Take it out of the pipeline.")
    matrix = results.get("homography_matrix")
    return np.eye(3, dtype=np.float32) if matrix is None else matrix


def move_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The upright boxes around (N, 4) boxes after an affine move."""
    (xx, xy, dx), (yx, yy, dy) = matrix[:2]
    x, y = boxes.T[[0, 2, 0, 2]], boxes.T[[1, 1, 3, 3]]
    x, y = xx * x + xy * y + dx, yx * x + yy * y + dy
    return np.stack([x.min(0), y.min(0), x.max(0), y.max(0)], 1).astype(np.float32)


def clip_to_visible(boxes: np.ndarray, results: dict) -> np.ndarray:
    """Clip boxes, in the original image's pixels, to the part of it that has not been cropped off."""
    if _VISIBLE not in results:
        return boxes
    return boxes.clip(*np.tile(results[_VISIBLE].reshape(2, 2), 2))


def check_objects_followed(results: dict, matrix: np.ndarray) -> None:
    """Catch a third-party transform that moves the image unrecorded, by objects that are not where the matrix says."""
    if results.get("gt_bboxes") is None or not results.get("instances"):
        return
    now = np.asarray(getattr(results["gt_bboxes"], "tensor", results["gt_bboxes"]))
    now = now[(now[:, 2:] - now[:, :2]).min(1) > 2]
    original = np.array([instance["bbox"] for instance in results["instances"]], np.float32)
    as_loaded = (now[:, None] == original).all(2).any(1)  # Test pipelines load them after resizing.
    if not (as_loaded | bbox_overlaps(now, move_boxes(original, matrix)).any(1)).all():
        raise GBDError(
            f"{results.get('img_path')}: a transform moved the objects without recording it in `homography_matrix`, "
            "so proposals cannot follow. Record the move there, or take the transform out of the pipeline."
        )


def _record_shift(results: dict, x: int, y: int) -> None:
    shift = np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float32)
    earlier = results.get("homography_matrix")
    results["homography_matrix"] = shift if earlier is None else shift @ earlier


def _crop(stock: Callable, self: Any, results: dict) -> dict:
    whole = results["img"] = np.ascontiguousarray(results["img"])
    results = stock(self, results)
    # The crop is a view of the image, so its address tells its corner.
    top, left = divmod((results["img"].ctypes.data - whole.ctypes.data) // whole[0, 0].nbytes, whole.shape[1])
    _record_shift(results, -left, -top)
    return results


def _enlarge(stock: Callable, self: Any, results: dict) -> dict:
    """Note what is left of the original before a border goes around it, or boxes cropped off would return there."""
    if results.get("homography_matrix") is not None:
        height, width = results["img"].shape[:2]
        frame = move_boxes(np.array([[0, 0, width, height]]), np.linalg.inv(results["homography_matrix"]))
        results[_VISIBLE] = clip_to_visible(frame, results)
    return stock(self, results)


def _expand(stock: Callable, self: Any, results: dict) -> dict:
    def choose_corner(*args: Any) -> tuple[int, int]:
        corner = self._random_left_top(*args)
        _record_shift(results, *corner)
        return corner

    noting = copy.copy(self)
    noting._random_left_top = choose_corner
    return _enlarge(stock, noting, results)


def _leave_name(stock: Callable, self: Any, results: dict) -> dict | None:
    moved = stock(self, results)
    return moved and moved | {_UNTRACKED: f"{type(self).__module__.partition('.')[0]}'s {type(self).__name__}"}


def _keep_original(stock: Callable, self: Any, results: dict) -> dict:
    results[ORIGINAL_IMAGE] = results["img"]
    return stock(self, results)


def _pack(stock: Callable, self: Any, results: dict) -> dict:
    if PLACED_WITH in results and not np.array_equal(results[PLACED_WITH], current_matrix(results)):
        raise GBDError("A transform after AddProposals moved the image. Put AddProposals last before PackDetInputs.")
    return stock(self, results)


def _wrap(owner: type, wrapper: Callable) -> None:
    stock = owner.transform  # type: ignore[attr-defined]
    owner.transform = functools.wraps(stock)(lambda self, results: wrapper(stock, self, results))  # type: ignore[attr-defined]


def track_transforms() -> None:
    """Call once."""
    for owner in _CANNOT_FOLLOW:
        _wrap(owner, _leave_name)
    _wrap(transforms.MinIoURandomCrop, _crop)
    _wrap(transforms.Expand, _expand)
    _wrap(transforms.Pad, _enlarge)
    _wrap(transforms.LoadImageFromNDArray, _keep_original)
    _wrap(transforms.PackDetInputs, _pack)
