"""The PNG files in VOC's `SegmentationObject`, in which each object has a colour of its own."""

from pathlib import Path

import numpy as np
from mmdet.evaluation.functional import bbox_overlaps
from PIL import Image
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from mmdet_gbd.datasets.masks import run_lengths_of_patch
from mmdet_gbd.datasets.records import ImageRecord
from mmdet_gbd.errors import GBDError

_FOLDER = "SegmentationObject"
_NO_OBJECT = (0x000000, 0xE0E0C0)  # The background, and VOC's band around each object
_MIN_IOU = 0.1  # The band takes most of a thin object.
_MOST_COLOURS = 4096


def with_png_masks(record: ImageRecord) -> ImageRecord:
    """Give each box the colour whose extent fits it best, since tools do not all number objects in the XML's order."""
    path = Path(record.source.removesuffix(f"{record.id}.xml")).parent / _FOLDER / f"{record.id}.png"
    boxes = list(record.boxes)
    rows = [row for row, box in enumerate(boxes) if box.corners]
    if not rows or not path.is_file():
        return record
    owners = _owners(path)
    if record.width and record.height and owners.shape != (record.height, record.width):
        sizes = f"{owners.shape[1]}x{len(owners)} pixels, and {record.source} gives {record.width}x{record.height}"
        raise GBDError(f"{path}: it has {sizes}.")
    places = ndimage.find_objects(owners)
    extents = np.reshape([(x.start, y.start, x.stop, y.stop) for y, x in places], (-1, 4))
    overlaps = bbox_overlaps(np.array([boxes[row].corners for row in rows]), extents)
    for box, owner in zip(*linear_sum_assignment(overlaps, maximize=True), strict=True):
        if overlaps[box, owner] >= _MIN_IOU:
            mask = run_lengths_of_patch(places[owner], owners[places[owner]] == owner + 1, *owners.shape)
            boxes[rows[box]] = boxes[rows[box]]._replace(mask=mask | {"counts": mask["counts"].decode()})
    return record._replace(boxes=boxes)


def _owners(path: Path) -> np.ndarray:
    """(H, W) numbers from 1 without gaps, and 0 where there is no object."""
    try:
        with Image.open(path) as image:
            values = np.asarray(image) if image.mode.startswith("I") else np.asarray(image.convert("RGB"))
    except (OSError, SyntaxError) as error:
        raise GBDError(f"{path}: cannot be read as a picture of masks ({error}).") from error
    colours = values if values.ndim == 2 else values @ np.array([1 << 16, 1 << 8, 1])
    objects = np.setdiff1d(colours, _NO_OBJECT)
    if len(objects) > _MOST_COLOURS:
        raise GBDError(f"{path}: it has {len(objects):,} colours. Expected one for each object, and black around them.")
    return np.where(np.isin(colours, _NO_OBJECT), 0, np.searchsorted(objects, colours) + 1)
