"""Drawing the labelled masks at the size that the network sees, and never at that of a large photo.

A frame is the (3, 3) matrix that takes a point (x, y, 1) of the labelled picture to its place in the network's input.
"""

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from mmdet.structures.mask import BitmapMasks
from pycocotools import mask as rle

from mmdet_gbd.datasets.masks import Mask, as_run_lengths, is_outline
from mmdet_gbd.errors import GBDError

_TO_CORNERS = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])  # OpenCV counts from the first pixel's centre.


@TRANSFORMS.register_module()
class LoadMaskAnnotations(BaseTransform):
    """Adds `gt_masks`, in which an object that has only a box gets an empty mask. Our RoI heads do not train on those.

    It goes after `LoadAnnotations` and any resizing and flipping, and before any step that drops objects.
    """

    def transform(self, results: dict) -> dict:
        instances, (height, width) = results["instances"], results["img_shape"]
        if len(instances) != len(results.get("gt_bboxes", ())):
            raise GBDError("LoadMaskAnnotations must follow LoadAnnotations, and come before steps that drop objects.")
        frame = results.get("homography_matrix", np.eye(3)) @ results.get("tile_frame", np.eye(3))
        masks = np.zeros((len(instances), height, width), np.uint8)
        for target, instance in zip(masks, instances, strict=True):
            if is_outline(instance.get("mask")):
                target[:] = _drawn(instance["mask"], frame, height, width)
        results["gt_masks"] = BitmapMasks(masks, height, width)
        return results


def _drawn(mask: Mask, frame: np.ndarray, height: int, width: int) -> np.ndarray:
    """pycocotools stores columns first. Swapping x and y in the frame saves reordering the pixels."""
    if isinstance(mask, list):
        swapped = frame[[1, 0]]
        polygons = [(np.reshape(one, (-1, 2)) @ swapped[:, :2].T + swapped[:, 2]).ravel().tolist() for one in mask]
        return rle.decode(as_run_lengths(polygons, width, height)).T
    columns = rle.decode(as_run_lengths(mask, *mask["size"])).T
    from_columns = (np.linalg.inv(_TO_CORNERS) @ frame @ _TO_CORNERS)[:2, [1, 0, 2]]
    return cv2.warpAffine(columns, from_columns, (width, height), flags=cv2.INTER_NEAREST)
