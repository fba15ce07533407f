"""Making a pipeline load its pictures as the check and `detect` do."""

from typing import Any

import numpy as np
from mmcv.transforms import LoadImageFromFile

from mmdet_gbd.datasets.images import read_image

_COLOUR_TYPES = ("color", "color_ignore_orientation")


class _LoadWithReadImage(LoadImageFromFile):
    def transform(self, results: dict) -> dict:
        pixels = read_image(results["img_path"], upright=self.color_type == "color")
        results["img"] = pixels.astype(np.float32) if self.to_float32 else pixels
        results["img_shape"] = results["ori_shape"] = pixels.shape[:2]
        return results


def with_our_decoder(step: Any) -> Any:
    """A pipeline's step; or, for MMCV's loader of colour pictures, one that decodes with `read_image`.

    The config goes on naming `LoadImageFromFile`, which MMDetection's inferencer and other tools look for.
    """
    if type(step) is LoadImageFromFile and step.color_type in _COLOUR_TYPES:
        return _LoadWithReadImage(to_float32=step.to_float32, color_type=step.color_type)
    return step
