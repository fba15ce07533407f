"""Telling when two files are one picture, and splitting a dataset so that its copies stay together.

Two files are copies if they decode to the same pixels. So are two photographs that look the same when tiny and have
their boxes in the same places, as after scaling or saving again. The boxes keep a fixed camera's frames apart.
"""

import zlib
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mmdet_gbd.datasets.inventory import Facts
from mmdet_gbd.datasets.records import clean_name

_HELD_OUT_BELOW = 2**32 // 5
_GREY_TOLERANCE = 2.5  # levels of 255
_BOX_TOLERANCE = 0.004  # of the picture's side
_PHOTO_GREYS = 32  # With fewer in its thumbnail, a picture is too plain to be recognised by it.
_NEIGHBOURS = 8


class Shot(NamedTuple):
    """A picture's file, what decoding it showed, and its boxes as x1 y1 x2 y2 in pixels."""

    path: str
    facts: Facts
    boxes: Sequence[Sequence[float]]


def shot_of(info: dict, facts: Facts) -> Shot:
    """The shot of an entry in a dataset's list."""
    return Shot(info["img_path"], facts, [one["bbox"] for one in info.get("instances", []) if "bbox" in one])


def find_copies(shots: Sequence[Shot], among: Sequence[Shot]) -> list[list[int]]:
    """For each shot, places in `among` that hold the same picture: the first with its pixels, and a few alike."""
    first = {shot.facts.digest: index for index, shot in reversed(list(enumerate(among)))}
    found = [[first[shot.facts.digest]] if shot.facts.digest in first else [] for shot in shots]
    places, points = _as_points(among)
    asking, queries = (places, points) if shots is among else _as_points(shots)
    if places and asking:
        _, nearest = KDTree(points).query(queries, _NEIGHBOURS, p=np.inf, distance_upper_bound=1)
        for row, column in zip(*np.nonzero(nearest < len(places)), strict=True):
            found[asking[row]].append(places[nearest[row, column]])
    return found


def trained_on(shots: Sequence[Shot], train: Sequence[Shot]) -> dict[str, str]:
    """The paths of the shots that are also in `train`, each with its path there."""
    pairs = zip(shots, find_copies(shots, train), strict=True)
    return {shot.path: train[copies[0]].path for shot, copies in pairs if copies}


def _as_points(shots: Sequence[Shot]) -> tuple[list[int], np.ndarray]:
    """The places of the labelled photographs, and for each a point that lies within 1 of its copies' on every axis."""
    places = [
        index for index, shot in enumerate(shots) if shot.boxes and len(set(shot.facts.thumbnail)) >= _PHOTO_GREYS
    ]
    if not places:
        return [], np.empty(0)
    chosen = [shots[index] for index in places]
    looks = np.frombuffer(b"".join(shot.facts.thumbnail for shot in chosen), np.uint8).reshape(len(chosen), -1)
    counts = np.array([[len(shot.boxes)] for shot in chosen])
    sums = np.array([[sum(values) for values in zip(*shot.boxes, strict=True)] for shot in chosen])
    sides = np.array([shot.facts[:2] * 2 for shot in chosen])
    return places, np.hstack([looks / _GREY_TOLERANCE, sums / counts / sides / _BOX_TOLERANCE, 2 * counts])


def hold_out(paths: Sequence[str], shots: Sequence[Shot]) -> list[bool]:
    """Which of `paths` are in the held-out fifth. `shots` are those of them that can be read.

    It goes by name, so that a picture keeps its side as the folder grows. A copy goes by the shortest of its names.
    """
    # Roboflow names the augmented copies of a picture NAME.rf.HASH.
    names = {path: clean_name(PurePath(path).stem.partition(".rf.")[0]) for path in paths}
    shots = sorted(shots, key=lambda shot: (len(names[shot.path]), names[shot.path]))
    for shot, copies in zip(shots, find_copies(shots, shots), strict=True):
        names[shot.path] = names[shots[min(copies)].path]
    draws = {path: zlib.crc32(name.encode(errors="replace")) for path, name in names.items()}
    usable = [draws[shot.path] for shot in shots] or [0]
    bound = min(max(_HELD_OUT_BELOW, min(usable) + 1), max(usable))  # Keeps both splits non-empty.
    return [draws[path] < bound for path in paths]
