"""What an annotation file says, whatever its format. Boxes are x1 y1 x2 y2 in pixels, counted from 0."""

import functools
import gc
import math
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from mmdet_gbd.errors import GBDError

T = TypeVar("T")

_FLAGS = dict.fromkeys(("", "0", "0.0", "false", "no", "none", "unspecified"), False)
_FLAGS |= dict.fromkeys(("1", "1.0", "true", "yes"), True)
NOT_OBJECTS = ("_background_", "__background__", "__ignore__")  # LabelMe's names for regions
_parsed: dict[tuple, Any] = {}


class Box(NamedTuple):
    """One object. `corners` is None if the file gives no box.

    `ignore` marks a crowd or a difficult object. COCO's metric passes over it too, unless it is `scored`.
    """

    name: str
    corners: tuple[float, float, float, float] | None
    ignore: bool = False
    area: float = 0.0
    mask: list | dict | None = None
    scored: bool = False


class ImageRecord(NamedTuple):
    """One image's entry in the annotation file `source`. A size that is not recorded is 0."""

    id: int | str
    file: str
    width: int
    height: int
    boxes: list[Box]
    source: str


def clean_name(name: object) -> str:
    """The spelling by which names are compared: composed accents, and single spaces between words only."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def to_number(value: Any, field: str) -> float:
    """A finite number, from a number or its text."""
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{field} is {value!r:.60}, but must be a number such as 12 or 12.5")


def to_side(value: Any, field: str) -> int:
    """A picture's width or height; 0 if it is left empty."""
    return max(round(to_number(value or 0, field)), 0)


def to_flag(value: object, field: str) -> bool:
    """A yes or no; no if it is left empty."""
    flag = _FLAGS.get(str(value).strip().lower())
    if flag is None:
        raise ValueError(f"{field} is {value!r:.60}, but must be 0 or 1")
    return flag


def to_corners(x1: float, y1: float, x2: float, y2: float) -> tuple[float, float, float, float]:
    """The box between two opposite corners, in whichever direction it was dragged."""
    return (x1, y1, x2, y2) if x1 <= x2 and y1 <= y2 else (min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2))


def corners_around(polygons: Sequence[Sequence[float]]) -> tuple[float, float, float, float]:
    """The smallest box that holds these lists of x y pairs."""
    values = polygons[0] if len(polygons) == 1 else [value for polygon in polygons for value in polygon]
    xs, ys = values[::2], values[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def classes_in(records: Iterable[ImageRecord]) -> set[str]:
    """The names that have a box."""
    return {box.name for record in records for box in record.boxes if box.corners}.difference(NOT_OBJECTS)


def why_unusable(box: Box, width: int, height: int) -> str | None:
    """Why a box can be neither learnt nor found in a picture of this size, if so."""
    if box.corners is None:
        return "objects without a box"
    x1, y1, x2, y2 = box.corners
    if x1 == x2 or y1 == y2:
        return "boxes of zero area"
    if x2 <= 0 or y2 <= 0 or x1 >= width or y1 >= height:
        return "boxes outside the image"
    return None


@contextmanager
def without_gc() -> Iterator[None]:
    """Pause the search for cycles. Annotations are millions of objects without any, and it would double their time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def keep_parsed(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Keep a parser's results until `forget_parsed`, so that `--data`, the check and the dataset share one parse."""

    @functools.wraps(parse)
    def read(path: str) -> T:
        try:
            stat = os.stat(path)
            key = (parse, os.path.abspath(path), stat.st_mtime_ns, stat.st_size)
            if key not in _parsed:
                _parsed[key] = parse(path)
        except OSError as error:
            raise GBDError(f"{path}: cannot read the annotations: {error.strerror}.") from error
        return _parsed[key]

    return read


def forget_parsed() -> None:
    """Free what `keep_parsed` holds."""
    _parsed.clear()
