"""Decoding a JPEG so that damage inside it is noticed. OpenCV and Pillow paint over it."""

import re

import cv2
import numpy as np
import simplejpeg

_END = b"\xff\xd9"
# What libjpeg says of odd headers, as some phones write, and of kinds that simplejpeg leaves to others.
_HARMLESS = re.compile(r"extraneous bytes|SOS parameters|JFIF revision|Adobe color|ICC marker|subsampling|color conv")
_SPARE_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(d[0-79])")  # A restart marker, or the end.
_PADDING = 16  # Webcams leave a few bytes after the pixel data.


def decode_jpeg(content: bytes) -> np.ndarray | None:
    """(H, W, 3) uint8, BGR, as stored. Raises `ValueError` if pixel data is missing or out of step."""
    if not content.endswith(_END):
        content += _END  # A file that lacks only its end marker has all its pixels.
    try:
        return simplejpeg.decode_jpeg(content, "BGR", strict=True)
    except ValueError as error:
        if _is_damage(str(error), content):
            raise ValueError(f"it is truncated or damaged inside ({error})") from error
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)


def _is_damage(complaint: str, content: bytes) -> bool:
    if not (spare := _SPARE_BYTES.search(complaint)):
        return not _HARMLESS.search(complaint)
    count, marker = int(spare[1]), bytes.fromhex(f"ff{spare[2]}")
    # More zeros than the decoder had to spare means that it took some of them for pixels.
    filled_with_zeros = bytes(count) + marker in content and bytes(count + _PADDING) + marker not in content
    return count > _PADDING and not filled_with_zeros
