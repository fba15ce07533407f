"""The pictures that callers give, as paths or as arrays."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mmdet_gbd.datasets.images import MAX_PIXELS, read_image
from mmdet_gbd.errors import GBDError

PathOrPixels = str | Path | np.ndarray


class Picture(NamedTuple):
    """Pixels that have been read. Their file, if they have one, names them in errors and finds stored proposals."""

    pixels: np.ndarray  # (H, W, 3) uint8, BGR
    path: str | None = None


def as_pixels(picture: PathOrPixels) -> np.ndarray:
    """A file or an array as (H, W, 3) uint8, BGR."""
    if isinstance(picture, str | Path):
        return read_image(picture)
    if not isinstance(picture, np.ndarray):
        raise GBDError(f"Expected one picture, as a path or a NumPy array in BGR order, got {type(picture).__name__}.")
    if picture.dtype != np.uint8 or picture.ndim < 2 or picture.shape[2:] not in ((), (1,), (3,), (4,)):
        raise GBDError(f"Expected a uint8 picture of shape (H, W, 3) or (H, W), got {picture.dtype} {picture.shape}.")
    if not 0 < picture.shape[0] * picture.shape[1] <= MAX_PIXELS:
        raise GBDError(f"Expected a picture of 1 to {MAX_PIXELS:,} pixels, got shape {picture.shape}.")
    if picture.shape[2:] in ((), (1,)):
        return cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)
    return np.ascontiguousarray(picture[..., :3])


def path_of(picture: PathOrPixels) -> str | None:
    return None if isinstance(picture, np.ndarray) else str(picture)
