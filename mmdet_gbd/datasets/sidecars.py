"""What the formats with one annotation file a picture, VOC's XML and LabelMe's JSON, have in common."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import PureWindowsPath
from typing import Any

from mmdet.datasets import XMLDataset

from mmdet_gbd.datasets.base import RecordDataset
from mmdet_gbd.datasets.images import IMAGE_SUFFIXES, is_image
from mmdet_gbd.datasets.lookup import Lookup
from mmdet_gbd.datasets.records import ImageRecord
from mmdet_gbd.datasets.text import read_list
from mmdet_gbd.datasets.walk import walk_dataset
from mmdet_gbd.errors import GBDError


def sidecar_names(line: str, suffix: str) -> list[str]:
    """What the file that a line of an image list means may be called. It may have an image's suffix, or a number."""
    name = re.sub(r"\s+-?\d+$", "", line)
    stem = os.path.splitext(name)[0] if is_image(name) else name
    return [f"{line}{suffix}", f"{stem}{suffix}"]


def image_names(record: ImageRecord) -> list[str]:
    """What a picture's file may be called. The recorded name often outlives a renaming, so it comes second."""
    recorded = PureWindowsPath(record.file)
    suffix = recorded.suffix if recorded.suffix.lower() in IMAGE_SUFFIXES else ".jpg"
    return [f"{record.id}{suffix}", record.file]


class SidecarDataset(RecordDataset, XMLDataset):
    """Takes `XMLDataset`'s arguments. Without an `ann_file`, it uses every annotation file under `ann_subdir`.

    Args:
        more_lists: other image lists, under `data_root`, whose pictures join those of `ann_file`.
    """

    SUFFIX: str

    def __init__(self, *, more_lists: Sequence[str] = (), **kwargs: Any) -> None:
        self.more_lists = more_lists
        super().__init__(**kwargs)

    def read_file(self, path: str) -> ImageRecord | None:
        """One file's record, with `file` as it is written there; None for a file of another kind."""
        raise NotImplementedError

    def read_annotations(self) -> Iterator[ImageRecord]:
        """Every image's record, whose id is its annotation file's path under `ann_subdir`, less the suffix."""
        folder = os.path.normpath(self._subfolder(self.ann_subdir))
        for path in dict.fromkeys(self._files(folder)):
            if record := self.read_file(path):
                yield record._replace(id=path.removeprefix(folder + os.sep)[: -len(self.SUFFIX)])

    def read_records(self) -> Iterator[ImageRecord]:
        images, records = Lookup(self._subfolder(self.img_subdir), IMAGE_SUFFIXES), list(self.read_annotations())
        entries = [image_names(record) for record in records]
        sources: dict[str, str] = {}
        for record, names, found in zip(records, entries, images.find_each(entries), strict=True):
            file = found or self.stand_in(record) or os.path.join(images.folder, names[0])
            if sources.setdefault(file, record.source) != record.source:
                raise GBDError(f"{record.source} and {sources[file]} both describe {file}. Is a picture missing?")
            yield record._replace(file=file)

    def stand_in(self, record: ImageRecord) -> str | None:
        """Where else a picture is to be had, if not among the images."""
        return None

    def _subfolder(self, name: str) -> str:
        return os.path.join(self.data_prefix.get("sub_data_root", self.data_root or ""), name)

    def _files(self, folder: str) -> Iterator[str]:
        if not self.ann_file:
            for parent, files in walk_dataset(folder):
                yield from (os.path.join(parent, name) for name in files if name.lower().endswith(self.SUFFIX))
            return
        annotations = Lookup(folder, [self.SUFFIX])
        for image_list in (self.ann_file, *(os.path.join(self.data_root or "", name) for name in self.more_lists)):
            lines = list(dict.fromkeys(read_list(image_list)))
            paths = annotations.find_each([sidecar_names(line, self.SUFFIX) for line in lines])
            for line, path in zip(lines, paths, strict=True):
                if path is None:
                    kind = self.SUFFIX[1:].upper()
                    raise GBDError(f"{image_list}: it lists {line!r:.200}, which has no {kind} file in {folder}.")
                yield path
