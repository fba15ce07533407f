"""Which detection finds which object, by COCO's rule, for a whole split at once.

pycocotools gives the same matches, but visits every picture, class, size and threshold in Python, which is too slow to
repeat after each validation. Boxes are x1 y1 x2 y2 in the picture's own pixels.

D detections, G objects, S sizes, T IoU thresholds.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as rle

from mmdet_gbd.tiling import areas

IOUS = np.linspace(0.5, 0.95, 10)
SIZES = {"all": (0, np.inf), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}
FALSE, HIT, IGNORED = 0, 1, 2
_ROWS_AT_ONCE = 256


class Scene(NamedTuple):
    """One picture's detections and labelled objects. `areas` sort the objects into sizes, and default to the boxes'.

    Masks are COCO's run lengths. An object that is not `outlined` has its filled box for one.
    """

    boxes: np.ndarray  # (D, 4)
    scores: np.ndarray
    labels: np.ndarray
    objects: np.ndarray  # (G, 4)
    object_labels: np.ndarray
    ignored: np.ndarray  # (G,) bool: crowds and difficult objects
    areas: np.ndarray | None = None
    path: str = ""
    masks: Sequence[dict] | None = None
    object_masks: Sequence[dict] | None = None
    outlined: np.ndarray | None = None  # (G,) bool


class Rules(NamedTuple):
    """Where metrics differ. The defaults are COCO's."""

    crowds: bool = True  # An ignored box excuses the detections inside it, and not only those that fit it.
    most: int | None = 100  # How many of a picture's detections of one class are scored
    by_masks: bool = False  # Overlaps are those of masks, and an object that has only a box is ignored.


class Detections(NamedTuple):
    """A split's detections, by picture and then best first. `own` and `other` are rows of `Objects`."""

    picture: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    own: np.ndarray  # The closest object of the detection's class that is not ignored
    own_iou: np.ndarray
    other: np.ndarray  # The same among the other classes
    other_iou: np.ndarray
    any_iou: np.ndarray  # The largest overlap with any labelled box
    place: np.ndarray  # The detection's row in its `Scene`


class Objects(NamedTuple):
    """A split's objects, by picture."""

    picture: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    counted: np.ndarray  # (G, S): not ignored, and of this size


class Matches(NamedTuple):
    pictures: int
    found: Detections
    objects: Objects
    outcomes: np.ndarray  # (D, S, T): FALSE, HIT or IGNORED
    finder: np.ndarray  # (G,): the detection that finds the object at IoU 0.5, or -1

    @property
    def outcome(self) -> np.ndarray:
        """(D,) at IoU 0.5, for objects of all sizes"""
        return self.outcomes[:, 0, 0]

    @property
    def counted(self) -> np.ndarray:
        """(G,): the objects that are not ignored"""
        return self.objects.counted[:, 0]


def match(scenes: Sequence[Scene], rules: Rules | None = None) -> Matches:
    """Match the detections of one or more pictures."""
    rules = rules or Rules()
    parts, start, object_start = [], 0, 0
    for number, scene in enumerate(scenes):
        parts.append(part := _compare(scene, rules, number, start, object_start))
        start, object_start = start + len(part[0].scores), object_start + len(scene.objects)
    found, objects, pairs = ([*map(np.concatenate, zip(*tables, strict=True))] for tables in zip(*parts, strict=True))
    return _assign(len(scenes), Detections(*found), Objects(*objects), *pairs)


def _compare(scene: Scene, rules: Rules, number: int, start: int, object_start: int) -> tuple:
    """A picture's rows of `Detections` and of `Objects`, and the detection, object and IoU of each possible match."""
    order = np.argsort(-scene.scores, kind="stable")
    if rules.most is not None and len(order) > rules.most:
        order = order[_places(scene.labels[order]) < rules.most]
    boxes, labels, objects = scene.boxes[order].astype(float), scene.labels[order], scene.objects.astype(float)
    shapes: Any = _as_xywh(boxes)
    object_shapes: Any = _as_xywh(objects)
    if rules.by_masks and scene.masks is not None and scene.outlined is not None:
        shapes, object_shapes = [scene.masks[row] for row in order], scene.object_masks
        scene = scene._replace(ignored=scene.ignored | ~scene.outlined)
    closest, overlap = np.zeros((2, len(boxes)), int), np.zeros((3, len(boxes)))
    pairs = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for first in range(0, len(boxes) if len(objects) else 0, _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        ious = rle.iou(shapes[rows], object_shapes, (scene.ignored & rules.crowds).astype(np.uint8))
        same = labels[rows, None] == scene.object_labels
        among = ious * (np.stack([same, ~same]) & ~scene.ignored)
        closest[:, rows], overlap[:2, rows], overlap[2, rows] = among.argmax(2), among.max(2), ious.max(1)
        row, column = np.nonzero(same & (ious >= IOUS[0]))
        pairs.append((row + first + start, column + object_start, ious[row, column]))
    own, other = closest + object_start
    picture, scores = np.full(len(boxes), number), scene.scores[order].astype(float)
    counted = _of_size(areas(objects) if scene.areas is None else scene.areas) & ~scene.ignored[:, None]
    return (
        Detections(picture, boxes, scores, labels, own, overlap[0], other, overlap[1], overlap[2], order),
        Objects(np.full(len(objects), number), objects, scene.object_labels, counted),
        tuple(map(np.concatenate, zip(*pairs, strict=True))),
    )


def _assign(
    pictures: int, found: Detections, objects: Objects, rows: np.ndarray, columns: np.ndarray, ious: np.ndarray
) -> Matches:
    """Best first, a detection takes the closest free object that counts, or else the closest that does not.

    Detections compete only within a picture and class, so each turn serves one detection from every such group.
    """
    unmatched = np.where(_of_size(areas(found.boxes)), FALSE, IGNORED).astype(np.int8)
    outcomes = np.repeat(unmatched[:, :, None], len(IOUS), axis=2)
    free = np.ones((len(objects.labels), len(SIZES), len(IOUS)), bool)
    finder = np.full(len(objects.labels), -1)

    seekers, seeker_of_pair = np.unique(rows, return_inverse=True)
    turns = _places(found.labels[seekers] * pictures + found.picture[seekers])[seeker_of_pair]
    order = np.lexsort((columns, ious, rows, turns))  # A detection's later pairs are its better ones.
    for pairs in np.split(order, np.flatnonzero(np.diff(turns[order])) + 1) if len(order) else ():
        served, firsts = np.unique(rows[pairs], return_index=True)
        theirs, count = columns[pairs], len(pairs)
        merit = np.arange(count, dtype=np.int32)[:, None] + np.int32(count) * objects.counted[theirs]
        possible = free[theirs] & (ious[pairs, None, None] >= IOUS)
        best = np.maximum.reduceat(np.where(possible, merit[:, :, None], -1), firsts)
        seeker, size, iou = np.nonzero(best >= 0)
        taken = theirs[best[seeker, size, iou] % count]
        outcomes[served[seeker], size, iou] = np.where(objects.counted[taken, size], HIT, IGNORED)
        free[taken, size, iou] = ~objects.counted[taken, 0]  # An ignored box matches any number.
        plain = (size == 0) & (iou == 0) & objects.counted[taken, 0]
        finder[taken[plain]] = served[seeker[plain]]
    return Matches(pictures, found, objects, outcomes, finder)


def _places(groups: np.ndarray) -> np.ndarray:
    """For each entry, how many earlier ones have its value."""
    order = np.argsort(groups, kind="stable")
    places = np.empty(len(groups), int)
    places[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return places


def _of_size(values: np.ndarray) -> np.ndarray:
    """(N, S). As in COCO, an area on a border has both sizes."""
    low, high = np.transpose(list(SIZES.values()))
    values = np.maximum(values, 0)[:, None]
    return (values >= low) & (values <= high)


def _as_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
