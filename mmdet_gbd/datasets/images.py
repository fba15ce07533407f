"""Reading one picture, or only its size, and the limits on pictures. Every command decodes through `read_image`."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from mmdet_gbd.datasets.jpeg import decode_jpeg
from mmdet_gbd.datasets.tones import to_bgr8
from mmdet_gbd.errors import GBDError

if TYPE_CHECKING:
    from mmdet_gbd.datasets.tiff import Tiff

DECODER_REVISION = 1  # In the caches' names: raise it when `read_image` gives other pixels, or refuses other files.
MAX_PIXELS = 150_000_000
MAX_BOXES = 20_000
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".jp2", ".ppm", ".pgm"),
    *(".gif", ".heic", ".heif", ".hif", ".avif"),
)

_FORMATS = "JPEG, PNG, BMP, TIFF, WebP, JPEG 2000, PPM, GIF, HEIC and AVIF"
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "JPEG2000", "PPM", "GIF", "AVIF")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_JPEG = ("JPEG", "MPO")  # A phone's JPEG is an MPO when a depth or gain map follows the picture.
_TOO_LARGE = f"the picture is over the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down or cut it into tiles."
# By EXIF orientation: whether rows and columns change places, and then the argument of `cv2.flip`.
_TURNS = {2: (False, 1), 3: (False, -1), 4: (False, 0), 5: (True, None), 6: (True, 1), 7: (True, -1), 8: (True, 0)}


class Header(NamedTuple):
    """The size of a picture as it is loaded, and whether its EXIF orientation swapped the two sides."""

    width: int
    height: int
    turned: bool


def is_image(name: str) -> bool:
    """Whether a file's name is that of a picture."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def read_header(path: str | Path) -> Header:
    """Read a picture's size without its pixels. Refuses what is missing, no picture, several or too large."""
    with _naming_unreadable(path), open(path, "rb") as file:
        image = _open(file)
        width, height = image.size
        if _orientation(image) < 5:
            return Header(width, height, False)
        return Header(height, width, True)


def read_image(path: str | Path, upright: bool = True) -> np.ndarray:
    """The picture as a person sees it: (H, W, 3) uint8, BGR. Refuses what `read_header` does, and damage.

    Args:
        path: a file in any of the formats, whatever its suffix.
        upright: turn it by its EXIF orientation. TIFF and HEIC are always turned, as in every viewer.
    """
    with _naming_unreadable(path):
        content = Path(path).read_bytes()
        image = _open(io.BytesIO(content))
        if not isinstance(image, Image.Image):
            return _decode_tiff(image, content)
        orientation = _orientation(image) if upright else 1
        return _turn(to_bgr8(_decode(image, content)), orientation)


@contextmanager
def _naming_unreadable(path: str | Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of sizes below our limit, and of odd metadata.
            yield
    except Image.DecompressionBombError as error:
        raise GBDError(f"{path}: {_TOO_LARGE}") from error
    except UnidentifiedImageError as error:
        raise GBDError(f"{path}: not a readable picture. The formats are {_FORMATS}.") from error
    except MemoryError:
        raise
    except Exception as error:  # Five libraries parse these bytes, and a damaged file can make each raise anything.
        cause = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
        raise GBDError(f"{path}: cannot read the picture: {cause}.") from error


def _open(file: BinaryIO) -> "Image.Image | Tiff":
    start = file.read(40)
    file.seek(0)
    image: Image.Image | Tiff
    if start.startswith(_TIFF_STARTS):
        from mmdet_gbd.datasets import tiff

        image = tiff.Tiff(file)
    elif start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS and b"avif" not in start:
        from pillow_heif import HeifImageFile

        image = HeifImageFile(file)  # It opens at the primary picture, the one that viewers show.
    else:
        image = Image.open(file, formats=_PILLOW_FORMATS)
        if image.format not in _JPEG and (frames := getattr(image, "n_frames", 1)) > 1:
            raise ValueError(f"it has {frames} frames. Save each as a file of its own")
    if image.size[0] * image.size[1] > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _orientation(image: "Image.Image | Tiff") -> int:
    if not isinstance(image, Image.Image):
        return image.orientation if image.orientation in _TURNS else 1
    if not image.info.get("exif"):
        return 1
    # Not `getexif`, which decodes a whole PNG, and also heeds XMP as OpenCV and labelling tools do not.
    exif = Image.Exif()
    try:
        exif.load(image.info["exif"])
        orientation = exif.get(ExifTags.Base.Orientation)
    except Exception:  # However damaged the metadata is, the picture is not.
        return 1
    return orientation if orientation in _TURNS else 1


def _turn(pixels: np.ndarray, orientation: int) -> np.ndarray:
    transposed, flip = _TURNS.get(orientation, (False, None))
    pixels = cv2.transpose(pixels) if transposed else pixels
    return pixels if flip is None else cv2.flip(pixels, flip)


def _decode(image: Image.Image, content: bytes) -> np.ndarray:
    """The values as stored, with their depth and any alpha."""
    if image.format in _JPEG:
        return _require_decoded(decode_jpeg(content))
    transparent = image.has_transparency_data
    if image.format in ("GIF", "HEIF", "AVIF") or (transparent and image.mode in ("1", "L")):
        return _with_pillow(image)
    if image.format == "PNG" and not content.endswith(b"IEND\xaeB`\x82"):
        image.load()  # Raises if the file is cut short, and not if it only has bytes after its end.
    opaque = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    return _with_opencv(content, cv2.IMREAD_UNCHANGED if transparent else opaque)


def _decode_tiff(tiff: "Tiff", content: bytes) -> np.ndarray:
    """Upright, since OpenCV and Pillow both turn a TIFF as they decode it."""
    if not tiff.deep:
        if tiff.has_alpha:  # OpenCV would multiply the colours by the alpha.
            return to_bgr8(_with_pillow(Image.open(io.BytesIO(content), formats=["TIFF"])))
        return _with_opencv(content, cv2.IMREAD_COLOR)
    if tiff.needs_opencv:
        return to_bgr8(tiff.interpret(_with_opencv(content, cv2.IMREAD_UNCHANGED)))
    return _turn(to_bgr8(tiff.interpret(tiff.samples())), tiff.orientation)


def _with_pillow(image: Image.Image) -> np.ndarray:
    if image.has_transparency_data:
        return cv2.cvtColor(np.asarray(image.convert("RGBA")), cv2.COLOR_RGBA2BGRA)
    return cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)


def _with_opencv(content: bytes, flags: int) -> np.ndarray:
    return _require_decoded(cv2.imdecode(np.frombuffer(content, np.uint8), flags))


def _require_decoded(pixels: np.ndarray | None) -> np.ndarray:
    if pixels is None:
        raise ValueError("its pixel data is damaged or of an unsupported kind")
    return pixels
