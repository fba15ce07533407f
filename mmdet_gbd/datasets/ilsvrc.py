"""The ImageNet detection data set, ILSVRC DET, as packaged since 2015."""

import os
from collections.abc import Iterator
from typing import ClassVar

from mmdet.registry import DATASETS

from mmdet_gbd.datasets.base import RecordDataset
from mmdet_gbd.datasets.ilsvrc_classes import CLASS_OF_SYNSET
from mmdet_gbd.datasets.records import Box, ImageRecord
from mmdet_gbd.datasets.text import read_list
from mmdet_gbd.datasets.voc import read_xml


@DATASETS.register_module()
class ILSVRCDataset(RecordDataset):
    """`ann_file` has an image's name first on each line; `data_prefix` names the folders `img` and `ann`."""

    METAINFO: ClassVar[dict] = {"classes": tuple(CLASS_OF_SYNSET.values())}

    def read_records(self) -> Iterator[ImageRecord]:
        for name in dict.fromkeys(line.split()[0] for line in read_list(self.ann_file)):
            file = os.path.join(self.data_prefix["img"], f"{name}.JPEG")
            xml = os.path.join(self.data_prefix["ann"], f"{name}.xml")
            # Of the training images, those without objects may have no XML file.
            if "_val_" in name or os.path.exists(xml):
                yield read_xml(xml)._replace(id=name, file=file)
            else:
                yield ImageRecord(name, file, 0, 0, [], self.ann_file)

    def with_size(self, record: ImageRecord, width: int, height: int) -> ImageRecord:
        return _at_file_size(record, width, height)


def _at_file_size(record: ImageRecord, width: int, height: int) -> ImageRecord:
    """Name the classes, and bring the boxes from the recorded size, at which they were drawn, to the file's."""
    if (record.height, record.width) == (width, height):  # A rotated file is not rescaled: the check reports it.
        width, height = height, width
    across, down = width / (record.width or width), height / (record.height or height)

    def fit(box: Box) -> Box:
        named = box._replace(name=CLASS_OF_SYNSET.get(box.name, box.name))
        if box.corners is None:
            return named
        x1, y1, x2, y2 = (corner + 1 for corner in box.corners)  # `read_xml` takes 1 off, but these count from 0.
        return named._replace(corners=(x1 * across, y1 * down, x2 * across, y2 * down))

    return record._replace(width=width, height=height, boxes=[fit(box) for box in record.boxes])
