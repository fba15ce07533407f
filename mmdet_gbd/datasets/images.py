"""Reading one picture, or only its size, and the limits on pictures."""

import os
import warnings
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from mmdet_gbd.errors import GBDError

MAX_PIXELS = 150_000_000
MAX_BOXES = 20_000
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".jp2", ".ppm", ".pgm")

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "JPEG2000", "PPM")  # Those that Pillow and OpenCV both read.
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_TOO_LARGE = f"the picture is over the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down or cut it into tiles."


class Header(NamedTuple):
    """The size of a picture as it is loaded, and whether its EXIF orientation swapped the two sides."""

    width: int
    height: int
    turned: bool


def read_header(path: str | Path) -> Header:
    """Read a picture's size without decoding it. Refuses what is missing, no picture, cut short or too large."""
    try:
        with open(path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of sizes below our limit, and of odd metadata.
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise GBDError(f"{path}: {_TOO_LARGE}")
            ending = _ENDINGS.get(image.format or "", b"")
            file.seek(-len(ending), os.SEEK_END)
            if file.read() != ending:
                image.load()  # Either the file is cut short, which this finds, or a camera has appended something.
            turned = _is_turned(image)
    except Image.DecompressionBombError as error:
        raise GBDError(f"{path}: {_TOO_LARGE}") from error
    except UnidentifiedImageError as error:
        raise GBDError(f"{path}: not a readable picture. The formats are {', '.join(_FORMATS)}.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise GBDError(f"{path}: cannot read the picture: {getattr(error, 'strerror', None) or error}.") from error
    if not turned:
        return Header(image.width, image.height, False)
    if image.format in ("JPEG", "MPO"):
        return Header(image.height, image.width, True)
    height, width = _decode(path).shape[:2]  # In other formats, OpenCV's version decides whether EXIF counts.
    return Header(width, height, width != image.width)


def read_image(path: str | Path) -> np.ndarray:
    """Read a picture as `LoadImageFromFile` does: (H, W, 3) uint8, BGR, upright by its EXIF orientation."""
    read_header(path)
    return _decode(path)


def _is_turned(image: Image.Image) -> bool:
    # Not `getexif`, which decodes a whole PNG, and also heeds XMP as OpenCV does not.
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
    except SyntaxError:  # Damaged metadata does not stop OpenCV either.
        return False
    return exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def _decode(path: str | Path) -> np.ndarray:
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    if pixels is None:
        raise GBDError(f"{path}: cannot read the picture: its pixel data is damaged or of an unsupported kind.")
    return pixels
