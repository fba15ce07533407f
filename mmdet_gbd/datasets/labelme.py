"""LabelMe's JSON, one file a picture, which X-AnyLabeling also writes."""

import base64
import math
from pathlib import Path
from typing import Any

import xxhash
from mmdet.registry import DATASETS

from mmdet_gbd.datasets.records import (
    Box,
    ImageRecord,
    clean_name,
    corners_around,
    keep_parsed,
    to_flag,
    to_number,
    to_side,
)
from mmdet_gbd.datasets.sidecars import SidecarDataset
from mmdet_gbd.datasets.text import read_json
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import atomic_write, cache_dir

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_WITH_AREA = ("polygon", "rectangle", "circle", "mask", "rotation", "oriented_rectangle", "quadrilateral", "cuboid")


@keep_parsed
def read_labelme(path: str) -> ImageRecord | None:
    """Read one image's file; None if it is JSON of another kind. Polygons of one label and group are one object."""
    content = read_json(path)
    if not isinstance(content, dict) or "shapes" not in content:
        return None
    objects: dict[object, Box] = {}
    where = ""
    try:
        width, height = (to_side(content.get(key), key) for key in ("imageWidth", "imageHeight"))
        for index, shape in enumerate(content["shapes"] or []):
            where = f"shapes[{index}]: "
            box, group = _read_shape(shape), shape.get("group_id")
            key = index if group in (None, "") or not box.mask else (box.name, str(group))
            if key in objects:
                polygons = [*(objects[key].mask or ()), *(box.mask or ())]
                box = box._replace(corners=corners_around(polygons), mask=polygons)
            objects[key] = box
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = {KeyError: f"it has no {error}", ValueError: error}.get(type(error), f"malformed ({error})")
        raise GBDError(f"{path}: {where}{cause}.") from error
    file = str(content.get("imagePath") or "").strip()
    return ImageRecord(Path(path).stem, file, width, height, list(objects.values()), path)


def _read_shape(shape: dict) -> Box:
    name, kind = clean_name(shape["label"]), clean_name(shape.get("shape_type") or "polygon").lower()
    if not name or shape["label"] is None:
        raise ValueError("its label is empty")
    if kind not in _WITH_AREA + _WITHOUT_AREA:
        raise ValueError(f"its shape_type is {kind!r:.60}, but must be one of {', '.join(_WITH_AREA + _WITHOUT_AREA)}")
    if not all(isinstance(point, list) and len(point) == 2 for point in shape["points"]):
        raise ValueError(f"points is {shape['points']!r:.60}, but must be a list of [x, y]")
    values = [to_number(value, "a coordinate") for point in shape["points"] for value in point]
    if kind in _WITHOUT_AREA or len(values) < (6 if kind == "polygon" else 4):
        return Box(name, None)
    if kind == "circle":  # Its centre, and a point on its rim.
        (x, y), radius = values[:2], math.dist(values[:2], values[2:4])
        values = [x - radius, y - radius, x + radius, y + radius]
    elif kind == "mask":  # Its first and last pixel.
        values = [*values[:2], values[2] + 1, values[3] + 1]
    difficult = to_flag(shape.get("difficult"), "difficult")
    return Box(name, corners_around([values]), difficult, mask=[values] if kind == "polygon" else None)


@DATASETS.register_module()
class GBDLabelMeDataset(SidecarDataset):
    """Takes `GBDVOCDataset`'s arguments. Both `ann_subdir` and `img_subdir` are `data_root` itself by default."""

    SUFFIX = ".json"

    def __init__(self, *, img_subdir: str = "", ann_subdir: str = "", **kwargs: Any) -> None:
        super().__init__(img_subdir=img_subdir, ann_subdir=ann_subdir, **kwargs)

    def read_file(self, path: str) -> ImageRecord | None:
        return read_labelme(path)

    def stand_in(self, record: ImageRecord) -> str | None:
        """The picture that the file itself holds, unpacked into the cache."""
        try:
            content = base64.b64decode(read_json(record.source).get("imageData") or "")
        except (ValueError, TypeError):
            return None
        if not content:
            return None
        folder = cache_dir("unpacked") / xxhash.xxh3_128_hexdigest(str(Path(record.source).parent.resolve()).encode())
        path = folder / f"{Path(record.source).stem}.{'png' if content.startswith(b'PNG', 1) else 'jpg'}"
        if not path.is_file() or path.read_bytes() != content:
            with atomic_write(path) as scratch:
                scratch.write_bytes(content)
        return str(path)
