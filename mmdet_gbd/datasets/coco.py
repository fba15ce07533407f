"""COCO's JSON, as COCO, CVAT, Roboflow and people's own scripts write it."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS
from pycocotools import mask as rle

from mmdet_gbd.datasets.base import RecordDataset
from mmdet_gbd.datasets.images import IMAGE_SUFFIXES
from mmdet_gbd.datasets.lookup import Lookup
from mmdet_gbd.datasets.records import (
    Box,
    ImageRecord,
    clean_name,
    corners_around,
    keep_parsed,
    to_corners,
    to_flag,
    to_number,
    to_side,
)
from mmdet_gbd.datasets.text import read_json
from mmdet_gbd.errors import GBDError


class NotCocoError(GBDError):
    """Valid JSON that holds something else."""


class CocoFile(NamedTuple):
    """An annotation file. `classes` gives each name's id, in the file's order; `headings` are those only in name."""

    records: list[ImageRecord]
    classes: dict[str, int | str]
    headings: set[str]


def id_key(value: object) -> str:
    """The form in which ids are compared, so that 7, 7.0 and "7" are one."""
    return str(value).strip().removesuffix(".0")


@keep_parsed
def read_coco(path: str) -> CocoFile:
    """Read an annotation file."""
    content = read_json(path)
    if not isinstance(content, dict) or not isinstance(content.get("images"), list):
        raise NotCocoError(f'{path}: not COCO JSON, which has the lists "images", "annotations" and "categories".')

    names: dict[str, str] = {}
    records: dict[str, ImageRecord] = {}
    for section, read in (("categories", _add_category), ("images", _add_image), ("annotations", _add_annotation)):
        entries = content.get(section) or []
        if not isinstance(entries, list):
            raise GBDError(f'{path}: "{section}" must be a list.')
        for index, entry in enumerate(entries):
            try:
                read(entry, names, records, path)
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                cause = {KeyError: f"it has no {error}", ValueError: error}.get(type(error), f"malformed ({error})")
                raise GBDError(f"{path}: {section}[{index}]: {cause}.") from error

    found = list(records.values())
    _refuse_corner_boxes(found, path)
    if all(box.ignore and not box.scored for one in found for box in one.boxes):
        for one in found:  # A tool has set iscrowd on every mask, to say that it is run-length encoded.
            one.boxes[:] = [box._replace(ignore=False) for box in one.boxes]
    categories = content.get("categories") or []
    # Roboflow lists the project's name as a first category, above the others.
    parents = {clean_name(one.get("supercategory")) for one in categories if one.get("supercategory") != one["name"]}
    headings = parents - {box.name for one in found for box in one.boxes}
    return CocoFile(found, {clean_name(one["name"]): one["id"] for one in categories}, headings)


def _add_category(entry: dict, names: dict[str, str], records: dict[str, ImageRecord], path: str) -> None:
    name = clean_name(entry["name"])
    if not name or entry["name"] is None:
        raise ValueError("its name is empty")
    if names.setdefault(key := id_key(entry["id"]), name) != name:
        raise ValueError(f"the id {key} stands for both {names[key]!r} and {name!r}")


def _add_image(entry: dict, names: dict[str, str], records: dict[str, ImageRecord], path: str) -> None:
    if (key := id_key(entry["id"])) in records:
        raise ValueError(f"{records[key].file} already has the id {key}")
    width, height = (to_side(entry.get(side), side) for side in ("width", "height"))
    image_id = entry["id"] if isinstance(entry["id"], str) else int(to_number(entry["id"], "id"))
    records[key] = ImageRecord(image_id, str(entry["file_name"]).strip(), width, height, [], path)


def _add_annotation(entry: dict, names: dict[str, str], records: dict[str, ImageRecord], path: str) -> None:
    record, name = records.get(id_key(entry["image_id"])), names.get(id_key(entry["category_id"]))
    if record is None:
        raise ValueError(f'its image_id {entry["image_id"]!r} is not in "images"')
    if name is None:
        raise ValueError(f'its category_id {entry["category_id"]!r} is not in "categories"')
    mask = _read_mask(entry.get("segmentation"))
    bbox, corners = entry.get("bbox") or (mask and _box_around(mask)), None
    if bbox:
        if not isinstance(bbox, list) or len(bbox) != 4:
            raise ValueError(f"bbox is {bbox!r:.60}, but must be [x, y, width, height]")
        x, y, width, height = [to_number(value, "a value of bbox") for value in bbox]
        corners = to_corners(x, y, x + width, y + height)
    crowd = to_flag(entry.get("iscrowd"), "iscrowd") and not _is_cvat_brush(entry)
    # MMDetection does not train on an object with "ignore", but pycocotools scores it like any other.
    untrained = not crowd and "ignore" in entry and to_flag(entry["ignore"], "ignore")
    area = to_number(entry.get("area") or 0, "area")
    record.boxes.append(Box(name, corners, crowd or untrained, area, mask, scored=untrained))


def _is_cvat_brush(entry: dict) -> bool:
    """CVAT, known by the attribute that it gives every object, sets iscrowd on whatever was painted."""
    return isinstance(entry.get("segmentation"), dict) and "occluded" in (entry.get("attributes") or ())


def _read_mask(segmentation: Any) -> list | dict | None:
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        counts = segmentation["counts"]
        if isinstance(counts, list) and counts and isinstance(counts[0], str):
            counts = [round(to_number(run, "a run length")) for run in counts]
        return {"size": [to_side(side, "size") for side in segmentation["size"]], "counts": counts}
    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    whole = [polygon for polygon in polygons if len(polygon) >= 6 and len(polygon) % 2 == 0]
    return [list(map(float, polygon)) if isinstance(polygon[0], str) else polygon for polygon in whole] or None


def _box_around(mask: list | dict) -> list[float]:
    if isinstance(mask, dict):
        return rle.toBbox(rle.frPyObjects(mask, *mask["size"]) if isinstance(mask["counts"], list) else mask).tolist()
    x1, y1, x2, y2 = corners_around(mask)
    return [x1, y1, x2 - x1, y2 - y1]


def _refuse_corner_boxes(records: list[ImageRecord], path: str) -> None:
    """Stop if every bbox fits its picture when read as two corners, and many stick out when read as COCO's."""
    total = sticking_out = 0
    for record in records:
        for x1, y1, x2, y2 in (box.corners for box in record.boxes if box.corners):
            if not (x1 <= x2 - x1 <= record.width + 1 and y1 <= y2 - y1 <= record.height + 1):
                return
            total += 1
            sticking_out += x2 > 1.1 * record.width or y2 > 1.1 * record.height
    if sticking_out >= max(3, total / 10):
        raise GBDError(
            f"{path}: {sticking_out} of {total} boxes reach far outside their pictures. They look like "
            "[x1, y1, x2, y2], but COCO's bbox is [x, y, width, height]."
        )


@DATASETS.register_module()
class GBDCocoDataset(RecordDataset, CocoDataset):
    """Takes `CocoDataset`'s arguments."""

    def read_records(self) -> Iterator[ImageRecord]:
        images = Lookup(self.data_prefix.get("img", self.data_root or ""), IMAGE_SUFFIXES)
        records = read_coco(self.ann_file).records
        for record, found in zip(records, images.find_each([[one.file] for one in records]), strict=True):
            yield record._replace(file=found or os.path.join(images.folder, record.file))

    def _data_info(self, record: ImageRecord) -> dict:
        maps = self.data_prefix.get("seg")
        name = os.path.splitext(os.path.relpath(record.file, self.data_prefix["img"]))[0] if maps else ""
        seg_map_path = os.path.join(maps, name + self.seg_map_suffix) if maps else None
        return super()._data_info(record) | {"seg_map_path": seg_map_path}
