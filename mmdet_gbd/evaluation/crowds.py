"""Scoring every detection of a crowded picture with pycocotools.

pycocotools takes a class's 100 best detections a picture for its AP, whatever `maxDets` says, and its time grows with
detections times objects. So a crowded picture is dealt into several, each detection together with every object that it
could match. That changes no match, and so no precision.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from mmdet_gbd.datasets.records import ImageRecord
from mmdet_gbd.tiling import iou

_MOST = 100
_ROWS_AT_ONCE = 256


def deal(record: ImageRecord, prediction: dict, min_iou: float) -> Iterator[tuple[ImageRecord, dict]]:
    """Parts of a picture's objects and of `CocoMetric`'s prediction for it. Boxes match from `min_iou` on."""
    count = len(prediction["scores"])
    if count <= _MOST:
        yield record, prediction
        return
    regions = [box for box in record.boxes if box.ignore and not box.scored]  # These match any number, in any part.
    objects = [box for box in record.boxes if box.corners and (box.scored or not box.ignore)]
    groups = _groups(prediction["bboxes"], np.array([box.corners for box in objects]).reshape(-1, 4), min_iou)
    part_of, part, held = [], 0, 0
    for size in np.bincount(groups[:count], minlength=groups.max() + 1).tolist():
        if size and held and held + size > _MOST:
            part, held = part + 1, 0
        part_of.append(part)
        held += size
    parts = np.array(part_of)[groups]
    for number in range(part + 1):
        rows, theirs = np.flatnonzero(parts[:count] == number), np.flatnonzero(parts[count:] == number)
        some = {key: _rows(values, rows) for key, values in prediction.items() if key != "img_id"}
        yield record._replace(boxes=[objects[row] for row in theirs] + regions), some


def _rows(values: np.ndarray | list, rows: np.ndarray) -> np.ndarray | list:
    return [values[row] for row in rows] if isinstance(values, list) else values[rows]


def _groups(found: np.ndarray, objects: np.ndarray, min_iou: float) -> np.ndarray:
    """A number for each detection and then each object, which is the same for those that a chain of matches joins."""
    links = [
        np.argwhere(iou(found[start : start + _ROWS_AT_ONCE], objects) >= min_iou - 1e-4)
        + np.array([start, len(found)])
        for start in range(0, len(found), _ROWS_AT_ONCE)
    ]
    ends, nodes = np.concatenate(links).T, len(found) + len(objects)
    return connected_components(coo_matrix((np.ones(ends.shape[1]), tuple(ends)), (nodes, nodes)), directed=False)[1]
