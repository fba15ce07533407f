"""PASCAL VOC's XML, as VOC, LabelImg, CVAT and Roboflow write it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from mmdet.datasets import VOCDataset, XMLDataset
from mmdet.registry import DATASETS

from mmdet_gbd.datasets.base import RecordDataset
from mmdet_gbd.datasets.images import IMAGE_SUFFIXES
from mmdet_gbd.datasets.lookup import Lookup, walk
from mmdet_gbd.datasets.records import Box, Picture, clean_name, remembered, to_corners, to_flag, to_number, to_side
from mmdet_gbd.errors import GBDError


@remembered
def read_xml(path: str) -> Picture:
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
    return Picture(Path(path).stem, _text(root, "filename"), width, height, boxes, path)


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


def read_list(path: str) -> list[str]:
    """The lines of an image list that are not blank."""
    try:
        return [line.strip() for line in Path(path).read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError as error:
        raise GBDError(f"{path}: the image list must be saved as UTF-8.") from error


def find_xml(annotations: Lookup, line: str) -> str | None:
    """The XML file that a line of an image list means. The line may have an image's suffix, or end in a number."""
    name = re.sub(r"\s+-?\d+$", "", line)
    stem = os.path.splitext(name)[0] if name.lower().endswith(IMAGE_SUFFIXES) else name
    return annotations.find(f"{line}.xml", f"{stem}.xml")


def image_names(picture: Picture) -> list[str]:
    """What a picture's file may be called. <filename> often outlives a renaming, so the XML's own name comes first."""
    recorded = PureWindowsPath(picture.file)
    suffix = recorded.suffix if recorded.suffix.lower() in IMAGE_SUFFIXES else ".jpg"
    return [f"{picture.id}{suffix}", picture.file]


@DATASETS.register_module()
class GBDVOCDataset(RecordDataset, XMLDataset):
    """Takes `VOCDataset`'s arguments. Without an `ann_file`, it uses every XML file under `ann_subdir`."""

    # Not a VOCDataset, whose `dataset_type` makes the metric print VOC's class names whatever the classes are.
    METAINFO = VOCDataset.METAINFO

    def read_annotations(self) -> Iterator[Picture]:
        """Every image's record, whose id is its XML file's path under `ann_subdir`, less the suffix."""
        folder = os.path.normpath(self._subfolder(self.ann_subdir))
        for path in dict.fromkeys(self._xml_files(folder)):
            yield read_xml(path)._replace(id=path.removeprefix(folder + os.sep)[: -len(".xml")])

    def read_pictures(self) -> Iterator[Picture]:
        images = Lookup(self._subfolder(self.img_subdir), IMAGE_SUFFIXES)
        sources: dict[str, str] = {}
        for picture in self.read_annotations():
            names = image_names(picture)
            file = images.find(*names) or os.path.join(images.folder, names[0])
            if sources.setdefault(file, picture.source) != picture.source:
                raise GBDError(f"{picture.source} and {sources[file]} both describe {file}. Is a picture missing?")
            yield picture._replace(file=file)

    def _subfolder(self, name: str) -> str:
        return os.path.join(self.data_prefix.get("sub_data_root", self.data_root or ""), name)

    def _xml_files(self, folder: str) -> Iterator[str]:
        if not self.ann_file:
            for parent, files in walk(folder):
                yield from (os.path.join(parent, name) for name in files if name.lower().endswith(".xml"))
            return
        annotations = Lookup(folder, [".xml"])
        for line in read_list(self.ann_file):
            path = find_xml(annotations, line)
            if path is None:
                raise GBDError(f"{self.ann_file}: it lists {line!r:.200}, which has no XML file in {folder}.")
            yield path
