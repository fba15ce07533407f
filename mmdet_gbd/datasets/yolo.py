"""YOLO's format, as Ultralytics, Roboflow, Label Studio, CVAT, LabelImg and Darknet lay it out."""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmdet.registry import DATASETS

from mmdet_gbd.datasets.base import RecordDataset
from mmdet_gbd.datasets.images import IMAGE_SUFFIXES, is_image
from mmdet_gbd.datasets.lookup import Lookup
from mmdet_gbd.datasets.records import Box, ImageRecord, corners_around
from mmdet_gbd.datasets.text import read_list
from mmdet_gbd.datasets.walk import walk_dataset
from mmdet_gbd.datasets.yolo_files import (
    YAML_SUFFIXES,
    Label,
    nearest_names_file,
    read_labels,
    read_names,
    read_pose_labels,
    read_settings,
)
from mmdet_gbd.datasets.yolo_pairs import Pairing
from mmdet_gbd.errors import GBDError


@DATASETS.register_module()
class GBDYOLODataset(RecordDataset):
    """Pictures with one text file each. A picture that has none shows no object.

    Args:
        images: folders of pictures, or text files that list pictures, under `data_root`.
        names_file: the `data.yaml` or list that names the classes, under `data_root`. By default it is the list
            nearest each label file, such as `classes.txt`. Without any, a class's number is its name.

    Attributes:
        named: every class that the names files list, once the records have been read.
    """

    def __init__(self, *, images: str | Sequence[str] = "", names_file: str | None = None, **kwargs: Any) -> None:
        self.images = [images] if isinstance(images, str) else list(images)
        self.names_file = names_file
        self.named: dict[str, None] = {}
        super().__init__(**kwargs)

    def read_records(self) -> Iterator[ImageRecord]:
        """Their boxes are in shares of the picture's sides, until `with_size`."""
        root = os.path.abspath(self.data_root or "")
        given = self.names_file and os.path.join(root, self.names_file)
        posed = given and given.lower().endswith(YAML_SUFFIXES) and "kpt_shape" in read_settings(given)
        read, pairing = read_pose_labels if posed else read_labels, Pairing(Path(root))

        @functools.cache
        def names_for(folder: str) -> tuple[str | None, dict[int, str]]:
            path = given or nearest_names_file(Path(folder), Path(root))
            names = read_names(path) if path else {}
            self.named |= dict.fromkeys(names.values())
            return path, names

        for file in dict.fromkeys(file for entry in self.images for file in _files(entry, root, pairing)):
            source, boxes = pairing.labels_of(os.path.dirname(file)).get(file), []
            if source:
                names_file, names = names_for(os.path.dirname(source))
                boxes = [_box(label, names, source, names_file) for label in read(source)]
            yield ImageRecord(file.removeprefix(root + os.sep), file, 0, 0, boxes, source or file)

    def with_size(self, record: ImageRecord, width: int, height: int) -> ImageRecord:
        def in_pixels(shares: Sequence[float]) -> list[float]:
            # Files have about six digits, with which a box of one pixel would come out thinner than that.
            return [round(share * (height if place % 2 else width) * 100) / 100 for place, share in enumerate(shares)]

        boxes = []
        for box in record.boxes:
            x1, y1, x2, y2 = in_pixels(box.corners or ())
            boxes.append(Box(box.name, (x1, y1, x2, y2), mask=box.mask and [in_pixels(box.mask[0])]))
        return record._replace(width=width, height=height, boxes=boxes)


def _box(label: Label, names: dict[int, str], source: str, names_file: str | None) -> Box:
    name = names.get(label.label) if names_file else str(label.label)
    if name is None:
        raise GBDError(
            f"{source}: line {label.line}: the class {label.label} is not among the {len(names)} that {names_file} "
            "names. They count from 0."
        )
    return Box(name, corners_around([label.points]), mask=[label.points] if len(label.points) > 4 else None)


def _files(entry: str, root: str, pairing: Pairing) -> Iterator[str]:
    path = os.path.normpath(os.path.join(root, entry))
    if not os.path.isdir(path):
        yield from listed_pictures(Path(path), Path(root))
        return
    for folder, names in walk_dataset(path):
        labelled = pairing.labels_of(folder)  # These include the pictures that are missing.
        # Outside `images`, a subfolder without labels holds drawings or spare pictures, and not backgrounds.
        if labelled or folder == path or "images" in os.path.relpath(folder, root).lower().split(os.sep):
            yield from (os.path.join(folder, name) for name in names if is_image(name))
            yield from labelled


def listed_pictures(image_list: Path, root: Path) -> list[str]:
    """The files that a list names, though it be written for another machine. Missing ones keep their line."""
    lines = list(dict.fromkeys(line.strip('"') for line in read_list(image_list) if not line.startswith("#")))
    above = [folder for folder in image_list.parents if folder.is_relative_to(root)] or [image_list.parent]
    files: dict[str, str] = {}
    for folder in (folder / inner for inner in ("", "images", "JPEGImages") for folder in above):
        if folder.is_dir():
            left = [line for line in lines if line not in files]
            # Without its leading slash, a path leads into this copy of the data rather than to the original.
            found = Lookup(str(folder), IMAGE_SUFFIXES).find_each([[line.lstrip("/")] for line in left])
            files |= {line: file for line, file in zip(left, found, strict=True) if file}
    return [os.path.normpath(files.get(line) or os.path.join(above[0], line)) for line in lines]
