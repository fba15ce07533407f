"""How large and how many a split's objects are. `infos` are the entries of a dataset's data list."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from mmengine.config import Config

from mmdet_gbd.datasets.fitted import input_size, tile_size
from mmdet_gbd.tiling import areas, resize_factor

_FEW_PIXELS = 10
_ENOUGH_OF_A_CLASS = 20


class Objects(NamedTuple):
    """N objects. A size is the root of a box's area."""

    sizes: np.ndarray  # (N,), in the picture's own pixels
    factors: np.ndarray  # (N,): what resizing multiplies each by
    labels: np.ndarray  # (N,)
    most: int  # in one picture

    @property
    def resized(self) -> np.ndarray:
        return self.sizes * self.factors

    def small(self, sizes: np.ndarray) -> float:
        """The lower quartile of `sizes`, or a class's median where that is less, since every class is scored."""
        labels, counts = np.unique(self.labels, return_counts=True)
        medians = [np.median(sizes[self.labels == label]) for label in labels[counts >= _ENOUGH_OF_A_CLASS]]
        return float(min([np.quantile(sizes, 0.25), *medians]))


def measure(infos: Sequence[Mapping], size: Sequence[int] | None) -> Objects:
    """The objects that are not ignored, in pictures that are resized to fit `size`."""
    rows, most = [], 0
    for info in infos:
        known = info.get("width") and info.get("height")
        factor = resize_factor(info["width"], info["height"], size) if size and known else 1
        counted = [one for one in info.get("instances", []) if "bbox" in one and not one.get("ignore_flag")]
        rows += [(*one["bbox"][:4], factor, one.get("bbox_label", 0)) for one in counted]
        most = max(most, len(counted))
    table = np.array(rows, float).reshape(-1, 6)
    return Objects(np.sqrt(np.abs(areas(table))), table[:, 4], table[:, 5], most)


def size_notes(cfg: Mapping, split: str, infos: Sequence[Mapping]) -> list[str]:
    """Remarks on objects that the config would shrink away, or has no room for."""
    objects = measure(infos, input_size(cfg))
    if not objects.most or (isinstance(cfg, Config) and tile_size(cfg)):
        return []
    limits = (cfg.get("model") or {}).get("test_cfg") or {}
    limit = (limits.get("rcnn") or limits).get("max_per_img") or 0
    own, small = objects.small(objects.sizes), objects.small(objects.resized)
    problems = []
    if small < min(_FEW_PIXELS, own):
        problems.append(f"resizing shrinks its small objects from {own:.0f} pixels to {small:.0f}, too few to find")
    if 0 < limit < objects.most:
        problems.append(
            f"a picture has {objects.most:,} objects, and the model reports at most {limit:,} (max_per_img)"
        )
    remedy = "Training a Faster R-CNN on such pictures with --cfg-options fit_to_data=True allows for that"
    if cfg.get("fit_to_data") not in (None, False):
        remedy = "The limits in fit_to_data, or your overrides, allow no more"
        if split != "train":
            remedy = "The model's settings follow the train split's boxes, so put such pictures there too"
    return [f"{split}: {problem}. {remedy}" for problem in problems]
