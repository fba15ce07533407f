"""The small copies of pictures that the page carries within itself."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from mmdet_gbd.datasets.images import read_image
from mmdet_gbd.errors import GBDError

_WHOLE_SIDE, _CROP_SIDE = 720, 280


class Thumbnail(NamedTuple):
    """A JPEG as a `data:` address, and the part of the picture that it shows, in that picture's pixels."""

    address: str
    x: int
    y: int
    width: int
    height: int


def thumbnails(analysis: Mapping[str, Any], upright: bool = True) -> dict[tuple[str, int], Thumbnail]:
    """By `"worst"`, `"unlabelled"` or `"masks"`, and the place in that list. A picture that cannot be read has none."""
    lists = {"worst": analysis["worst_pictures"], "unlabelled": analysis["unlabelled"]["best"]}
    lists["masks"] = (analysis.get("masks") or {}).get("examples", [])
    entries = {(name, place): entry for name, some in lists.items() for place, entry in enumerate(some)}
    made: dict[tuple[str, int], Thumbnail] = {}
    for path in {entry["path"] for entry in entries.values()}:
        try:
            pixels = read_image(path, upright)
        except GBDError:
            continue
        made |= {key: _thumbnail(pixels, entry.get("box")) for key, entry in entries.items() if entry["path"] == path}
    return made


def _thumbnail(pixels: np.ndarray, box: Sequence[float] | None) -> Thumbnail:
    """The whole picture, or a square around `box` as far as the picture allows."""
    size = np.array(pixels.shape[1::-1])
    corner, sides = np.zeros(2, int), size
    if box is not None:
        low, high = np.reshape(box, (2, 2))
        sides = np.minimum(int(max(1.6 * (high - low).max(), 64)), size)
        corner = np.clip((low + high - sides) / 2, 0, size - sides).astype(int)
    (x, y), (width, height) = corner.tolist(), sides.tolist()
    scale = min((_WHOLE_SIDE if box is None else _CROP_SIDE) / max(width, height), 1)
    shrunk = max(round(width * scale), 1), max(round(height * scale), 1)
    small = cv2.resize(pixels[y : y + height, x : x + width], shrunk, interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
    return Thumbnail(f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}", x, y, width, height)
