"""Knowing how a pipeline has moved its image.

MMDetection's resizes, flips, `RandomCrop`, rotations, shears and translations record their move in
`homography_matrix`. `TrackMove` does it for the transforms in `TRACKERS`, and leaves their results as they are.
"""

from collections.abc import Callable, Mapping
from typing import Any

import mmcv.transforms
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.datasets import transforms
from mmdet.evaluation.functional import bbox_overlaps
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import HorizontalBoxes, autocast_box_type

from mmdet_gbd.errors import GBDError

ORIGINAL_IMAGE = "ori_img"  # an image that came as an array, before any transform
_MATRIX = "homography_matrix"
_VISIBLE = "ori_visible"  # (1, 4): the part of the original image that crops have left
_LOCKED = "locked_keys"
_PREPARE = "Use mmdet-gbd's commands, or call mmdet_gbd.proposals.apply_source(cfg) before building the pipeline."


def current_matrix(results: dict) -> np.ndarray:
    """The 3x3 matrix from the original image's pixels to the present image's."""
    matrix = results.get(_MATRIX)
    return np.eye(3, dtype=np.float32) if matrix is None else matrix


def move_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The upright boxes around (N, 4) boxes after an affine move."""
    (xx, xy, dx), (yx, yy, dy) = matrix[:2]
    x, y = boxes.T[[0, 2, 0, 2]], boxes.T[[1, 1, 3, 3]]
    x, y = xx * x + xy * y + dx, yx * x + yy * y + dy
    return np.stack([x.min(0), y.min(0), x.max(0), y.max(0)], 1).astype(np.float32)


def follow_image(boxes: np.ndarray, results: dict) -> np.ndarray:
    """Bring boxes from the original image to the present one, clipped to what is left of the original."""
    return _clip(move_boxes(_clip_to_visible(boxes, results), current_matrix(results)), _frame(results["img"].shape))


def _frame(shape: tuple[int, ...]) -> np.ndarray:
    return np.array([[0, 0, shape[1], shape[0]]], np.float32)


def _clip(boxes: np.ndarray, frame: np.ndarray) -> np.ndarray:
    return boxes.clip(*np.tile(frame.reshape(2, 2), 2))


def _clip_to_visible(boxes: np.ndarray, results: dict) -> np.ndarray:
    return _clip(boxes, results[_VISIBLE]) if _VISIBLE in results else boxes


def check_moves_recorded(results: dict, tracked: bool) -> None:
    """Refuse an image that is not where its matrix says.

    In a `tracked` pipeline only a user's own transform can be at fault. In any other, MMDetection's may be too, so
    the original must fill the present image, as after resizes and flips, and every object must be exactly in place.
    """
    origin, matrix = results.get("img_path") or "The image", current_matrix(results)
    frame = _frame(results["img"].shape)
    objects, expected = _moved_objects(results, matrix)
    if not bbox_overlaps(objects, expected).any(1).all():
        raise GBDError(
            f"{origin}: a transform moved the objects without recording it in `homography_matrix`, so proposals cannot "
            f"follow. {'Record the move there, or take the transform out of the pipeline.' if tracked else _PREPARE}"
        )
    if tracked:
        return
    fills = np.allclose(move_boxes(_frame(results.get("ori_shape", results["img"].shape)), matrix), frame, atol=0.1)
    in_place = np.isclose(_clip(objects, frame)[:, None], _clip(expected, frame), atol=0.1).all(2).any(1).all()
    if "pad_shape" in results or not fills or not in_place:
        raise GBDError(f"{origin}: by themselves, proposals follow only resizes and flips. {_PREPARE}")


def _moved_objects(results: dict, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The objects that transforms have moved, and where the matrix puts all of the annotated ones."""
    if results.get("gt_bboxes") is None or not results.get("instances"):
        return np.zeros((0, 4), np.float32), np.zeros((0, 4), np.float32)
    now = np.asarray(getattr(results["gt_bboxes"], "tensor", results["gt_bboxes"]))
    now = now[(now[:, 2:] - now[:, :2]).min(1) > 2]
    original = np.array([instance["bbox"] for instance in results["instances"]], np.float32)
    as_loaded = (now[:, None] == original).all(2).any(1)  # Test pipelines load them after resizing.
    return now[~as_loaded], move_boxes(original, matrix)


class _LockedResults(dict):
    def __setitem__(self, key: str, value: Any) -> None:
        if key in self and key in self.get(_LOCKED, ()) and not np.array_equal(self[key], value):
            raise GBDError(
                f"A transform after AddProposals {'moved' if key == _MATRIX else 'changed'} the image. "
                "Put AddProposals last before PackDetInputs."
            )
        super().__setitem__(key, value)


def forbid_moves(results: dict, tracked: bool) -> dict:
    """A copy of `results` that raises when a move is recorded in it; or, unless `tracked`, when its image changes."""
    locked = (_MATRIX,) if tracked else (_MATRIX, "img")
    return _LockedResults(results | {_MATRIX: current_matrix(results), _LOCKED: locked})


def _record_shift(results: dict, x: float, y: float) -> None:
    results[_MATRIX] = np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float32) @ current_matrix(results)


def _track_crop(crop: Callable, results: dict) -> dict:
    """The crop does not say where it cut, so it is given a grid of pixel coordinates to cut instead of the image."""
    image = results["img"]
    cropped = crop(results | {"img": np.indices(image.shape[:2], np.int32).transpose(1, 2, 0)})
    (top, left), (bottom, right) = cropped["img"][0, 0], cropped["img"][-1, -1] + 1
    results.update(cropped)
    results["img"] = image[top:bottom, left:right]
    _record_shift(results, -left, -top)
    return results


def _track_border(add_border: Callable, results: dict) -> dict:
    """Note what is left of the original before a border goes around it, or boxes cropped off would return there."""
    frame = move_boxes(_frame(results["img"].shape), np.linalg.inv(current_matrix(results)))
    results[_VISIBLE] = _clip_to_visible(frame, results)
    return add_border(results)


@autocast_box_type()
def _track_expand(expand: Callable, results: dict) -> dict:
    """`Expand` does not say where it put the image, so it is given a box at the origin instead of the objects."""
    objects = results.get("gt_bboxes")
    results["gt_bboxes"] = HorizontalBoxes([[0, 0, 0, 0]])
    results = _track_border(expand, results)
    corner = results.pop("gt_bboxes").tensor[0, :2].tolist()
    if objects is not None:
        objects.translate_(corner)
        results["gt_bboxes"] = objects
    _record_shift(results, *corner)
    return results


# By method and not by class, to take in the subclasses that keep it.
TRACKERS: dict[Callable, Callable[[Callable, dict], dict]] = {
    transforms.MinIoURandomCrop.transform: _track_crop,
    transforms.Expand.transform: _track_expand,
    transforms.Pad.transform: _track_border,
    transforms.FixShapeResize.transform: _track_border,
    mmcv.transforms.Pad.transform: _track_border,
}


@TRANSFORMS.register_module()
class TrackMove(BaseTransform):
    """Run `step`, one of the transforms in `TRACKERS`, and record its move. `apply_source` puts this in place."""

    def __init__(self, step: Mapping[str, Any]) -> None:
        self.step = TRANSFORMS.build(step)
        if type(self.step).transform not in TRACKERS:
            raise GBDError(f"TrackMove cannot track {step['type']}. Put the transform in the pipeline by itself.")

    def transform(self, results: dict) -> dict:
        return TRACKERS[type(self.step).transform](self.step, results)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.step})"


@TRANSFORMS.register_module()
class KeepOriginalImage(BaseTransform):
    """Keep an image that has no file, for `AddProposals` to make proposals from. It goes right after the loader."""

    def transform(self, results: dict) -> dict:
        if results.get("img_path") is None:
            image = results["img"]
            as_bytes = image.astype(np.uint8)  # undoes the loader's `to_float32`
            results[ORIGINAL_IMAGE] = as_bytes if np.array_equal(as_bytes, image) else image
        return results
