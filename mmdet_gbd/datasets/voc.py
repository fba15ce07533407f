"""PASCAL VOC's XML, as VOC, LabelImg, CVAT and Roboflow write it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from mmdet.datasets import VOCDataset
from mmdet.registry import DATASETS

from mmdet_gbd.datasets.records import (
    Box,
    ImageRecord,
    clean_name,
    keep_parsed,
    to_corners,
    to_flag,
    to_number,
    to_side,
)
from mmdet_gbd.datasets.sidecars import SidecarDataset
from mmdet_gbd.datasets.voc_masks import with_png_masks
from mmdet_gbd.errors import GBDError


@keep_parsed
def read_xml(path: str) -> ImageRecord:
    """Read one image's XML file. As in MMDetection, 1 is taken off all four coordinates."""
    try:
        root = ElementTree.fromstring(Path(path).read_bytes().lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise GBDError(f"{path}: not valid XML ({error}). It must be whole, and saved as UTF-8.") from error
    if root.tag != "annotation":
        raise GBDError(f"{path}: not PASCAL VOC XML: it starts with <{root.tag}>, not <annotation>.")
    try:
        width, height = (to_side(_text(root.find("size"), side), f"<{side}>") for side in ("width", "height"))
        boxes = [_read_object(element) for element in root.findall("object")]
    except ValueError as error:
        raise GBDError(f"{path}: {error}.") from error
    return ImageRecord(Path(path).stem, _text(root, "filename"), width, height, boxes, path)


def _text(element: ElementTree.Element | None, tag: str) -> str:
    return "" if element is None else element.findtext(tag, "").strip()


def _read_object(element: ElementTree.Element) -> Box:
    name = clean_name(_text(element, "name"))
    if not name:
        raise ValueError("an <object> has no <name>")
    box = element.find("bndbox")
    if box is None:
        return Box(name, None)
    corners = [to_number(_text(box, tag), f"<{tag}>") - 1 for tag in ("xmin", "ymin", "xmax", "ymax")]
    return Box(name, to_corners(*corners), to_flag(_text(element, "difficult"), "<difficult>"))


@DATASETS.register_module()
class GBDVOCDataset(SidecarDataset):
    """Takes `VOCDataset`'s arguments. Without an `ann_file`, it uses every XML file under `ann_subdir`.

    Args:
        with_masks: also read the masks in `SegmentationObject`, beside `ann_subdir`.
    """

    # Not a VOCDataset, whose `dataset_type` makes the metric print VOC's class names whatever the classes are.
    METAINFO = VOCDataset.METAINFO
    SUFFIX = ".xml"

    def __init__(self, *, with_masks: bool = False, **kwargs: Any) -> None:
        self.with_masks = with_masks
        super().__init__(**kwargs)

    def read_records(self) -> Iterator[ImageRecord]:
        records = super().read_records()
        return map(with_png_masks, records) if self.with_masks else records

    def read_file(self, path: str) -> ImageRecord:
        return read_xml(path)
