"""Cutting a large picture into overlapping tiles, and merging what a detector finds in them. It needs no PyTorch.

Tiles overlap by a quarter, so a small object lies whole in at least one, and what a tile's edge cuts can be dropped.
Larger objects are left to tiles that are three times as wide, then nine times, and so on up to the whole picture.

D detections. Boxes are x1 y1 x2 y2 in the picture's own pixels. A detector's `input_size` is the long and the short
side that it resizes a picture to fit.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

MIN_TILE = 32
MAX_TILE = 100_000
MAX_ASPECT = 200  # Resizing leaves nothing of a thinner picture.

_OVERLAP = 1 / 4
_GROWTH = 3
_EDGE = 0.015  # A box that comes within this share of a tile's side from its edge counts as cut.
_SAME_IOU = 0.4  # As low as detectors' own NMS goes
_MOSTLY = 0.8


class Tile(NamedTuple):
    """A part of a picture. Objects whose longer side is under `smallest` are left to smaller tiles."""

    x1: int
    y1: int
    x2: int
    y2: int
    smallest: float

    def shrunk_size(self, input_size: Sequence[int]) -> tuple[int, int]:
        """The width and height of what `cut` gives."""
        width, height = self.x2 - self.x1, self.y2 - self.y1
        scale = min(1.0, resize_factor(width, height, input_size))
        return max(round(width * scale), 1), max(round(height * scale), 1)

    def scale(self, input_size: Sequence[int]) -> np.ndarray:
        """The factors (4,) that `cut` multiplies a box's sides by."""
        return np.tile(np.divide(self.shrunk_size(input_size), (self.x2 - self.x1, self.y2 - self.y1)), 2)

    def cut(self, pixels: np.ndarray, input_size: Sequence[int]) -> np.ndarray:
        """Its pixels, no larger than the detector takes them. A pipeline's own resizing would skip most pixels."""
        part = pixels[self.y1 : self.y2, self.x1 : self.x2]
        return cv2.resize(part, self.shrunk_size(input_size), interpolation=cv2.INTER_AREA)


class PatchMasks:
    """D masks of a large picture, each kept only within its box. `masks[i]` is (H, W), and `np.asarray` gives all."""

    def __init__(self, patches: Sequence[np.ndarray], boxes: np.ndarray, height: int, width: int) -> None:
        self._patches, self._boxes = patches, boxes
        self.shape = (len(patches), height, width)

    def __len__(self) -> int:
        return self.shape[0]

    def patch(self, row: int) -> tuple[tuple[slice, slice], np.ndarray]:
        """The rows and columns of a mask's box, and the mask there."""
        place = rows, columns = _covered(self._boxes[row], *self.shape[1:])
        size = columns.stop - columns.start, rows.stop - rows.start
        return place, cv2.resize(self._patches[row].astype(np.uint8) * 255, size) > 127

    def __getitem__(self, row: int) -> np.ndarray:
        place, patch = self.patch(row)
        mask = np.zeros(self.shape[1:], bool)
        mask[place] = patch
        return mask

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array([self[row] for row in range(len(self))], dtype or bool).reshape(self.shape)


class Found(NamedTuple):
    """What a detector finds in a tile or a picture."""

    boxes: np.ndarray  # (D, 4)
    scores: np.ndarray  # (D,)
    labels: np.ndarray  # (D,)
    masks: np.ndarray | PatchMasks | None = None  # (D, H, W)


def is_tile_size(value: Any) -> bool:
    """Whether `value` is a tile's side, or 0 for no tiles."""
    return type(value) is int and (value == 0 or MIN_TILE <= value <= MAX_TILE)


def resize_factor(width: int, height: int, input_size: Sequence[int]) -> float:
    """What a picture's sides are multiplied by to fit `input_size`."""
    return min(max(input_size) / max(width, height), min(input_size) / min(width, height))


def grid(width: int, height: int, size: int) -> list[Tile]:
    """A picture's square tiles of side `size`, then the larger ones. A picture that fits into one is its only tile."""
    tiles: list[Tile] = []
    smallest = 0.0
    while True:
        columns, rows = _spans(width, size), _spans(height, size)
        tiles += [Tile(x1, y1, x2, y2, smallest) for y1, y2 in rows for x1, x2 in columns]
        longest = max(width, height)
        if size >= longest or min(size * _GROWTH, longest) > MAX_ASPECT * min(width, height):
            return tiles
        # Half of what these tiles are sure to hold whole, so that no object falls between two sizes of tile.
        smallest, size = size * _OVERLAP / 2, size * _GROWTH


def _spans(length: int, size: int) -> list[tuple[int, int]]:
    if length <= size:
        return [(0, length)]
    steps = math.ceil((length - size) / int(size * (1 - _OVERLAP)))
    starts = (step * (length - size) // steps for step in range(steps + 1))
    return [(start, start + size) for start in starts]


def detect_in_tiles(
    detect: Callable[[np.ndarray], Found],
    pixels: np.ndarray,
    size: int,
    input_size: Sequence[int],
    score_thr: float = 0,
) -> Found:
    """Call `detect` on each tile in turn, and merge the results, best first."""
    height, width = pixels.shape[:2]
    tiles = grid(width, height, size)
    parts, patches = [], []
    for tile in tiles:
        found = detect(tile.cut(pixels, input_size))
        boxes = (found.boxes / tile.scale(input_size) + tile[:2] * 2).astype(np.float32)
        parts.append(Found(boxes, found.scores, found.labels))
        if found.masks is not None:
            shape = found.masks.shape[1:]
            patches += [found.masks[row][_covered(box, *shape)].copy() for row, box in enumerate(found.boxes)]
    boxes, scores, labels = (np.concatenate(field) for field in zip(*(part[:3] for part in parts), strict=True))
    kept = merge(boxes, scores, labels, np.repeat(np.arange(len(tiles)), [len(part.scores) for part in parts]), tiles)
    kept = kept[scores[kept] >= score_thr]
    masks = None if found.masks is None else PatchMasks([patches[row] for row in kept], boxes[kept], height, width)
    return Found(boxes[kept], scores[kept], labels[kept], masks)


def merge(
    boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, sources: np.ndarray, tiles: Sequence[Tile]
) -> np.ndarray:
    """The rows to keep, best first, of detections that came from the tiles numbered `sources` (D,) of a `grid`.

    A detection removes at most one from each other tile, and none from its own. So two objects that the detector told
    apart stay apart, however much they overlap.
    """
    table = np.array(tiles, float)
    windows, dropped = table[:, :4], _is_cut(boxes, table[:, :4], sources)
    dropped |= longer_sides(boxes) < table[sources, 4]
    rows = np.flatnonzero(~dropped)
    rows = rows[sources[rows].argsort(kind="stable")]
    members = np.split(rows, np.searchsorted(sources[rows], np.arange(1, len(tiles))))

    twins: dict[int, list[tuple[float, int]]] = defaultdict(list)
    occupied = np.unique(sources[rows])
    for place, one in enumerate(occupied):
        later = occupied[place + 1 :]
        for other in later[share_inside(windows[later], windows[one]) > 0]:
            common = clip(windows[other], windows[one])
            ours, theirs = (some[share_inside(boxes[some], common) > 0] for some in (members[one], members[other]))
            if not (alike := labels[ours, None] == labels[theirs]).any():
                continue
            overlaps = iou(boxes[ours], boxes[theirs]) * alike
            for i, j in np.argwhere(overlaps >= _SAME_IOU).tolist():
                twins[ours[i]].append((overlaps[i, j], theirs[j]))
                twins[theirs[j]].append((overlaps[i, j], ours[i]))
            left, right = np.nonzero(alike & (iou(clip(boxes[ours], common), clip(boxes[theirs], common)) >= _SAME_IOU))
            ours, theirs = ours[left], theirs[right]
            dropped[_fragments(np.r_[ours, theirs], np.r_[theirs, ours], boxes, scores, common)] = True

    kept = []
    for row in rows[np.argsort(-scores[rows], kind="stable")].tolist():
        if not dropped[row]:
            kept.append(row)
            # The closest twin in each tile comes last, and so replaces the others.
            closest = {sources[twin]: twin for _, twin in sorted(twins.get(row, ())) if not dropped[twin]}
            dropped[[row, *closest.values()]] = True
    return np.array(kept, int)


def _is_cut(boxes: np.ndarray, windows: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Whether each box reaches an edge of its tile that is not the picture's own."""
    inner = windows != (0, 0, *windows[:, 2:].max(axis=0))
    gaps = (boxes - windows[sources]) * (1, 1, -1, -1)
    return (inner[sources] & (gaps < _EDGE * longer_sides(windows)[sources, None])).any(axis=1)


def _fragments(
    parts: np.ndarray, wholes: np.ndarray, boxes: np.ndarray, scores: np.ndarray, common: np.ndarray
) -> np.ndarray:
    """Of pairs that agree within two tiles' `common` area, the `parts` whose partner goes on beyond it.

    A detector's box of a cut object can stop short of the tile's edge. A much weaker partner is not believed.
    """
    inside, beyond = share_inside(boxes[parts], common) >= _MOSTLY, share_inside(boxes[wholes], common) < _MOSTLY
    return parts[inside & beyond & (scores[wholes] >= scores[parts] / 2)]


def _covered(box: np.ndarray, height: int, width: int) -> tuple[slice, slice]:
    """The rows and columns that a box touches: at least one of each."""
    x1, y1 = np.clip(np.floor(box[:2]), 0, (width - 1, height - 1)).astype(int).tolist()
    x2, y2 = np.clip(np.ceil(box[2:]), (x1 + 1, y1 + 1), (width, height)).astype(int).tolist()
    return slice(y1, y2), slice(x1, x2)


def clip(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    return np.clip(boxes, window[..., [0, 1, 0, 1]], window[..., [2, 3, 2, 3]])


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def longer_sides(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).max(axis=1)


def share_inside(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    return areas(clip(boxes, window)) / np.maximum(areas(boxes), 1e-9)


def iou(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(len(some), len(others))"""
    shared = areas(clip(some[:, None], others[None]))
    return shared / np.maximum(areas(some)[:, None] + areas(others) - shared, 1e-9)
