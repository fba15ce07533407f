"""Choosing the picture size, tiles, anchors and limits from the train split's boxes: what `fit_to_data` does."""

import math
from collections.abc import Sequence

import numpy as np
from mmdet.models.task_modules import AnchorGenerator
from mmengine.config import Config

from mmdet_gbd.datasets.check import read_dataset
from mmdet_gbd.datasets.configs import leaf_datasets
from mmdet_gbd.datasets.fitted import (
    FITTED,
    Fitted,
    Limits,
    anchors_of,
    apply_fitted,
    input_size,
    limits_of,
    settings_of,
    size_is_overridden,
)
from mmdet_gbd.datasets.object_sizes import Objects, measure
from mmdet_gbd.datasets.records import without_gc
from mmdet_gbd.datasets.tiles import tile_infos
from mmdet_gbd.tiling import MIN_TILE

_MIN_OBJECT = 16
_WORTH_ZOOMING = 1.25  # Even this zoom takes 1.7 times as long.
_WORTH_TILING = 1.25  # Overlaps nearly double the work, so tiles must show objects this much larger.
_ANCHOR_REACH = math.sqrt(2)  # An anchor has an IoU of 0.5 with an object that is this much smaller or larger.


@without_gc()
def fit_to_data(cfg: Config) -> list[str]:
    """Change a config that asks for it and has not been fitted yet, in place. Returns what was chosen and why."""
    limits = limits_of(cfg)
    if limits is None or cfg.get(FITTED):
        return []
    before, anchors = settings_of(cfg), anchors_of(cfg)
    size = input_size(cfg) or ()
    infos = [info for leaf in leaf_datasets(cfg, "train") for info in read_dataset(leaf)[1]]
    if not (whole := measure(infos, size)).most:
        return []
    wanted = limits.min_object or max(_MIN_OBJECT, 2 * min(anchors.strides[0]))
    zoom, tile = _zoom_and_tile(whole, wanted, limits, min(size), 1 if size_is_overridden(cfg) else limits.max_zoom)
    zoomed = [round(side * zoom) for side in size]
    passes = [one for one in tile_infos(infos, tile, zoomed) if not one["tile"].smallest] if tile else infos
    if not (seen := measure(passes, zoomed)).most:  # Every object is larger than the user's tiles.
        seen = whole
    chosen = Fitted(
        picture_side=max(zoomed),
        anchor_sizes=_anchor_sizes(anchors, seen.resized),
        proposals=_with_room(before.proposals, 3 * seen.most),
        detections=_with_room(before.detections, 1.5 * seen.most),
        tile=tile,
    )
    small = f"small objects have {whole.small(whole.sizes):.0f} pixels, and {whole.small(whole.resized):.0f} at "
    reason = f"{small}{_times(size)}; they should have {wanted:g}"
    if chosen == before and not tile:
        return [f"{reason}. A picture has up to {whole.most:,} objects. The config's settings stay"]
    apply_fitted(cfg, chosen)
    now, unit = settings_of(cfg), "tile" if tile else "picture"
    how = f"{len(passes):,} tiles of {tile} pixels, and larger ones for large objects" if tile else "whole pictures"
    return [
        reason,
        f"{how}, resized to fit {_times(zoomed)}: small objects then have {seen.small(seen.resized):.0f} pixels",
        "most objects then have {:.0f} to {:.0f} pixels: ".format(*np.quantile(seen.resized, (0.05, 0.95)))
        + f"the anchors' base sizes are {_change(before.anchor_sizes, now.anchor_sizes)}",
        f"a {unit} has up to {seen.most:,} objects: proposals {_change(before.proposals, now.proposals)}, "
        f"detections {_change(before.detections, now.detections)}",
    ]


def _zoom_and_tile(objects: Objects, wanted: float, limits: Limits, side: int, max_zoom: float) -> tuple[float, int]:
    """How much to enlarge the config's picture size, whose shorter side is `side`; or else the side of a tile."""
    if limits.tile:
        return 1, limits.tile
    needed = wanted / objects.small(objects.resized)
    zoom = 1 if needed <= _WORTH_ZOOMING else min(math.ceil(needed * 4) / 4, max_zoom)
    factor = min(wanted / objects.small(objects.sizes), limits.max_zoom)
    # Tiles bring back the pixels that shrinking loses. They are not worth their time for enlarging alone.
    gain = min(min(factor, 1) / float(np.median(objects.factors)), needed) / zoom
    if limits.tile is None and gain > _WORTH_TILING:
        return 1, max(round(side / factor), MIN_TILE)
    return zoom, 0


def _anchor_sizes(anchors: AnchorGenerator, sizes: np.ndarray) -> list[float]:
    """Stretch the levels' range to the objects that it misses. The anchors of a cell keep their number and shapes."""
    bases = list(anchors.base_sizes)
    smallest, largest = bases[0] * float(anchors.scales.min()), bases[-1] * float(anchors.scales.max())
    low, high = np.quantile(sizes, (0.05, 0.95))
    # Objects would fall between anchors that are smaller than their stride.
    first = min(max(low, min(anchors.strides[0])) / smallest, 1) if low * _ANCHOR_REACH < smallest else 1
    last = high / largest if high > largest * _ANCHOR_REACH else 1
    if first == last == 1:
        return bases
    return np.maximum(bases * np.geomspace(first, last, len(bases)), 1).round(1).tolist()


def _with_room(limit: int, needed: float) -> int:
    return 50 * math.ceil(needed / 50) if 0 < limit < needed else limit


def _times(size: Sequence[int]) -> str:
    return "x".join(map(str, size))


def _change(before: object, now: object) -> str:
    return f"{now}, as before" if now == before else f"{now} instead of {before}"
