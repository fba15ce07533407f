"""Drawing detections: OpenCV for the shapes, and Pillow for names in any script.

torchvision's drawing is not used: it takes one font, lets names run off the picture, is slower and needs PyTorch.
"""

import colorsys
import functools
import importlib.util
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmdet_gbd.inference.results import Detections
from mmdet_gbd.tiling import PatchMasks

Colour = tuple[int, ...]


def draw_detections(pixels: np.ndarray, found: Detections) -> np.ndarray:
    """A copy of a BGR picture with the boxes, names, scores and any masks on it."""
    canvas = pixels.copy()
    line = 1 + max(canvas.shape[:2]) // 480
    colours = [_colour(label) for label in found.labels.tolist()]
    corners = found.boxes.round().astype(int).tolist()
    for row in reversed(range(len(found))):  # The best ends up on top.
        if found.masks is not None:
            place, mask = found.masks.patch(row) if isinstance(found.masks, PatchMasks) else (..., found.masks[row])
            canvas[place][mask] = canvas[place][mask] // 2 + np.array(colours[row], np.uint8) // 2
        cv2.rectangle(canvas, corners[row][:2], corners[row][2:], colours[row], line)
    for row in reversed(range(len(found))):
        name, font = name_and_font(found.names[row], int(found.labels[row]))
        _paste(
            canvas, _tag(f"{name} {found.scores[row]:.2f}", font, 3 + 5 * max(line, 2), colours[row]), *corners[row][:2]
        )
    return canvas


@functools.cache
def name_and_font(name: str, label: int) -> tuple[str, str]:
    """A class's name and the file of a font that has all its letters. Without such a font, its number stands in."""
    if name.isascii() and name.isprintable() and (bundled := _bundled_font()):
        return name, bundled
    from matplotlib import font_manager

    usual = font_manager.findfont("DejaVu Sans")
    installed = sorted(
        font_manager.fontManager.ttflist, key=lambda font: (font.style != "normal", font.weight != 400, font.fname)
    )
    for path in [usual, *(font.fname for font in installed if not font.name.startswith("Last Resort"))]:
        face = font_manager.get_font(path)
        if face.scalable and all(face.get_char_index(ord(letter)) for letter in name):
            return name, str(path)
    return f"class {label}", str(usual)


def _bundled_font() -> str | None:
    """Matplotlib's own DejaVu Sans, found without the import, which can take longer than detecting in a photo."""
    spec = importlib.util.find_spec("matplotlib")
    path = Path(str(spec and spec.origin)).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    return str(path) if path.is_file() else None


def _colour(label: int) -> Colour:
    """Light enough for black text. Steps of the golden ratio keep any number of hues apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.3 + label * 0.618) % 1, 0.55, 1))


_font = functools.lru_cache(maxsize=32)(ImageFont.truetype)


@functools.lru_cache(maxsize=1024)
def _tag(text: str, font_file: str, size: int, colour: Colour) -> np.ndarray:
    font = _font(font_file, size)
    tag = Image.new("RGB", (round(font.getlength(text)) + size // 2, sum(font.getmetrics())), colour)
    ImageDraw.Draw(tag).text((size // 4, 0), text, "black", font)
    return np.asarray(tag)


def _paste(canvas: np.ndarray, tag: np.ndarray, x: int, y: int) -> None:
    """Put `tag` above the point, or as near to that as fits."""
    tag = tag[: canvas.shape[0], : canvas.shape[1]]
    height, width = tag.shape[:2]
    top, left = np.clip([y - height, x], 0, [canvas.shape[0] - height, canvas.shape[1] - width])
    canvas[top : top + height, left : left + width] = tag
