"""Checking that a dataset's pictures are those that its annotations describe, and that its pipeline can load them."""

from collections.abc import Mapping

import cv2
import numpy as np
from mmengine.dataset import BaseDataset

from mmdet_gbd.datasets.base import RecordDataset
from mmdet_gbd.datasets.configs import type_name
from mmdet_gbd.datasets.copies import Shot, shot_of
from mmdet_gbd.datasets.images import read_header, read_image
from mmdet_gbd.datasets.inventory import Facts, inspect_pictures
from mmdet_gbd.errors import GBDError

_USE_OURS = "pass --data, or use GBDCocoDataset or GBDVOCDataset"
_VISIBLE = 8  # grey levels, on average
_SAMPLE = 50


def check_pictures(infos: list[dict], dataset: BaseDataset, config: Mapping) -> list[Shot]:
    """Raise `GBDError` at the first local picture that cannot be used as it is listed, and return their shots."""
    local = [info for info in infos if isinstance(info.get("img_path"), str) and "://" not in info["img_path"]]
    facts, faults = inspect_pictures(info["img_path"] for info in local)
    if faults:  # Only in a stock dataset: ours leave such pictures out.
        raise GBDError(f"{next(iter(faults.values()))} To leave such pictures out, {_USE_OURS}.")
    for info in local:
        _check_size(info, facts[info["img_path"]], dataset.ann_file)
    if not isinstance(dataset, RecordDataset) and any(map(_is_stock_loader, config.get("pipeline") or [])):
        others = [path for path in facts if not path.lower().endswith((".jpg", ".jpeg"))]
        for path in others[:: len(others) // _SAMPLE + 1]:
            _check_stock_loader(path, type(dataset).__name__)
    return [shot_of(info, facts[info["img_path"]]) for info in local]


def _check_size(info: dict, facts: Facts, ann_file: str) -> None:
    width, height = info.get("width", facts.width), info.get("height", facts.height)
    if (width, height) == facts[:2]:
        return
    cause = "Correct the size, and check that the boxes were drawn on this picture."
    if (height, width) == facts[:2]:
        cause = "Either the two are swapped, or the picture was turned after it was labelled."
        if read_header(info["img_path"]).turned:
            cause = "Its EXIF orientation turns it, which the labelling tool ignored. Remove that EXIF tag."
    raise GBDError(
        f"{info.get('ann_path') or info.get('xml_path') or ann_file}: records a size of {width}x{height}, "
        f"but {info['img_path']} is {facts.width}x{facts.height}. {cause}"
    )


def _is_stock_loader(step: object) -> bool:
    return (
        isinstance(step, dict) and type_name(step) == "LoadImageFromFile" and step.get("color_type") in (None, "color")
    )


def _check_stock_loader(path: str, dataset: str) -> None:
    """Other people's datasets load with OpenCV alone, which must then show what `detect` will see."""
    ours, stock = read_image(path), cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    if stock is None or stock.shape != ours.shape or cv2.absdiff(stock, ours).mean() > _VISIBLE:
        raise GBDError(
            f"{path}: {dataset} would not load this picture as it looks: it cannot read HEIC, transparency or more "
            f"than 8 bits a channel. To read them, {_USE_OURS}."
        )
