"""The tiles of a train split, as entries of a data list. They never change, so their features can be cached."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mmdet_gbd.tiling import Tile, clip, grid, longer_sides, share_inside

_VISIBLE = 0.3  # An object is learnt from this share of its box on, and ignored below it.
_EMPTY_TILES = 0.25  # for each tile with an object


def tile_infos(infos: Sequence[Mapping], size: int, input_size: Sequence[int]) -> list[dict]:
    """An entry for each tile that has an object, and for a few of each picture's others.

    Sizes and boxes are those of what `Tile.cut` gives. Each entry has its `Tile` under `tile`. Masks stay in
    the picture's pixels, and `tile_frame` is the matrix that takes those to the tile's.
    """
    entries = []
    for info in infos:
        instances = info.get("instances", [])
        boxes = np.array([one["bbox"] for one in instances], float).reshape(-1, 4)
        counted = np.array([not one.get("ignore_flag") for one in instances], bool)
        full: list[Tile] = []
        empty: list[Tile] = []
        for tile in grid(info["width"], info["height"], size):
            its_own = (share_inside(boxes, np.array(tile[:4])) >= _VISIBLE) & (longer_sides(boxes) >= tile.smallest)
            (full if (its_own & counted).any() else empty).append(tile)
        order = np.random.default_rng(len(instances) + int(boxes.sum()) % 2**32).permutation(len(empty))
        tiles = full + [empty[index] for index in order[: 1 + int(_EMPTY_TILES * len(full))]]
        entries += [{**info, **_contents(tile, instances, boxes, input_size)} for tile in tiles]
    return entries


def _contents(tile: Tile, instances: Sequence[Mapping], boxes: np.ndarray, input_size: Sequence[int]) -> dict[str, Any]:
    window = np.array(tile[:4])
    shares = share_inside(boxes, window)
    # A larger tile also learns objects somewhat under its own sizes, which look just like those of a smaller tile.
    rows = np.flatnonzero((shares > 0) & (longer_sides(boxes) >= tile.smallest / 2))
    moved = (clip(boxes[rows], window) - tile[:2] * 2) * tile.scale(input_size)
    inside = [
        {
            "bbox": box,
            "bbox_label": instances[row]["bbox_label"],
            "ignore_flag": int(instances[row].get("ignore_flag") or shares[row] < _VISIBLE),
            **({"mask": instances[row]["mask"]} if "mask" in instances[row] else {}),
        }
        for row, box in zip(rows.tolist(), moved.tolist(), strict=True)
    ]
    width, height = tile.shrunk_size(input_size)
    across, down = tile.scale(input_size)[:2].tolist()
    frame = [[across, 0, -tile.x1 * across], [0, down, -tile.y1 * down], [0, 0, 1]]
    return {"tile": tile, "tile_frame": frame, "width": width, "height": height, "instances": inside}
