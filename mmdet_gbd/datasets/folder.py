"""Pointing a config at a user's folder: what `--data` does."""

import math
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from mmdet_gbd.datasets.configs import (
    SPLITS,
    class_counts,
    config_classes,
    leaf_datasets,
    metrics_of,
    read_masks_if_scored,
    type_name,
)
from mmdet_gbd.datasets.fitted import FITTED
from mmdet_gbd.datasets.layouts import find_sources
from mmdet_gbd.datasets.records import clean_name, without_gc
from mmdet_gbd.datasets.report import abridged
from mmdet_gbd.datasets.splits import assign_splits, usable_sources
from mmdet_gbd.datasets.tree import Source
from mmdet_gbd.errors import GBDError

_KEPT_KEYS = ("pipeline", "test_mode", "filter_cfg", "return_classes")
_META_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")
_OUR_METRICS = {"CocoMetric": "GBDCocoMetric", "VOCMetric": "GBDVOCMetric"}
_PLACEHOLDER = re.compile(r"[\W_]*(background|bg|ignored?|none|null|n/a|undefined|unlabell?ed|void|)[\W_]*", re.I)


@without_gc()
def apply_data(cfg: Config, folder: str | Path, options: Mapping[str, Any] | None = None) -> None:
    """Make `cfg` use a COCO, VOC, YOLO or LabelMe folder: its datasets, class counts and evaluators. Pipelines stay.

    `options`, by dotted key, win over what is chosen here. They address the train set as the config wraps it, before
    `min_epoch_images` repeats it.
    """
    root = Path(os.path.abspath(os.path.expanduser(folder)))
    found = usable_sources(find_sources(root, _log), _log)
    before = config_classes(cfg, "train") or config_classes(cfg, "test")
    classes = _choose_classes(cfg, before, list(found.values()), root)
    for _, head in class_counts(cfg.get("model")):
        head["num_classes"] = len(classes)

    cfg.pop(FITTED, None)  # A saved config's entry is for the folder that it was trained on.
    first: Mapping = next(leaf_datasets(cfg, "train"), {})
    sources, train_images = assign_splits(found, classes, _kept_settings(first).get("filter_cfg"), _log)
    for split in SPLITS:
        if not cfg.get(f"{split}_dataloader"):
            continue
        if split not in sources:
            _log("train: none found, so this folder can only be tested on")
            cfg.train_dataloader = cfg.train_cfg = cfg.optim_wrapper = cfg.param_scheduler = None
            continue
        dataset = _replace_dataset(cfg, split, sources[split].dataset | {"metainfo": {"classes": classes}})
        if split != "train":
            _replace_evaluator(cfg, split, dataset, same_classes=classes == before)
    read_masks_if_scored(cfg)
    cfg.merge_from_dict(dict(options or {}))
    if train_images and cfg.get("train_dataloader"):
        _lengthen_epoch(cfg, train_images)


def _log(message: str) -> None:
    print(f"data: {message}", file=sys.stderr)


def _choose_classes(cfg: Config, before: tuple[str, ...], sources: list[Source], root: Path) -> tuple[str, ...]:
    """The config's own list where it fits, so that its checkpoints still do; otherwise the names, sorted."""
    used = {name for source in sources for name in source.classes}
    if not used:
        raise GBDError(f"{root}: its annotations hold no objects.")
    unused = {name for source in sources for name in source.unused} - used
    known = set(map(clean_name, before))
    # Exporters fill gaps between class ids with numbers as names. Those are dropped, unless real classes are numbers.
    numbers = set() if any(name.isdecimal() for name in used) else {name for name in unused if name.isdecimal()}
    placeholders = (numbers | set(filter(_PLACEHOLDER.fullmatch, unused))) - known
    if placeholders:
        _log(f"placeholders without objects are not classes: {abridged(sorted(placeholders))}")
    names = used | (unused - placeholders)
    spelt_out = any("classes" in (leaf.get("metainfo") or {}) for s in SPLITS for leaf in leaf_datasets(cfg, s))
    keep = names == known or (spelt_out and names < known)
    classes = before if keep else tuple(sorted(names))
    _log(f"{root} has {len(names)} classes; the labels are{' still' if keep else ''} {abridged(classes)}")
    return classes


def _kept_settings(dataset: Mapping) -> dict:
    kept = {key: dataset[key] for key in _KEPT_KEYS if key in dataset}
    if kept.get("filter_cfg"):  # VOC's recipe ignores boxes under 32 pixels, which may be all that the user has.
        kept["filter_cfg"] = {key: value for key, value in kept["filter_cfg"].items() if key != "bbox_min_size"}
    return kept


def _replace_dataset(cfg: Config, split: str, new: dict) -> ConfigDict:
    """Put `new` in the place of the split's first dataset, inside its wrappers, and remove any others."""
    dataset = cfg[f"{split}_dataloader"]["dataset"]
    while "datasets" in dataset or "dataset" in dataset:
        if "datasets" in dataset:
            dataset["datasets"] = dataset["datasets"][:1]
        dataset = dataset["datasets"][0] if "datasets" in dataset else dataset["dataset"]
    kept = _kept_settings(dataset)
    dataset.clear()
    dataset.update(new | kept)
    return dataset


def _replace_evaluator(cfg: Config, split: str, dataset: ConfigDict, same_classes: bool) -> None:
    """Keep the config's kind of metric, so that the scores do not depend on the format of the files."""
    from_json = dataset["type"] == "GBDCocoDataset"
    metrics = []
    for metric in metrics_of(cfg, split):
        if kind := _OUR_METRICS.get(type_name(metric).removeprefix("GBD")):
            metrics.append({**metric, "type": kind})
    metrics = metrics or [{"type": "GBDCocoMetric" if from_json else "GBDVOCMetric"}]

    for metric in metrics:
        if metric["type"] == "GBDCocoMetric":
            ann_file = os.path.join(dataset["data_root"], dataset["ann_file"]) if from_json else None
            metric.update(ann_file=ann_file, format_only=False, backend_args=None)
        elif not same_classes:
            metric["eval_mode"] = "area"  # Eleven points are the rule for VOC2007 alone.
        if not metric.get("ann_file"):
            _carry_ground_truth(dataset, as_instances=metric["type"] == "GBDCocoMetric")
    cfg[f"{split}_evaluator"] = metrics[0] if len(metrics) == 1 else metrics
    _log(f"{split}: scored by {', '.join(metric['type'] for metric in metrics)}")


def _carry_ground_truth(dataset: ConfigDict, as_instances: bool) -> None:
    """Make a test pipeline hand the boxes to the metric in the picture's own pixels, so loaded after any resizing."""
    if not dataset.get("pipeline"):
        return
    *steps, pack = dataset["pipeline"]
    loaders = [step for step in steps if type_name(step) == "LoadAnnotations"]
    steps = [step for step in steps if step not in loaders]
    if as_instances:
        pack = {**pack, "meta_keys": tuple(dict.fromkeys((*pack.get("meta_keys", _META_KEYS), "img_id", "instances")))}
    dataset["pipeline"] = [*steps, *(loaders or [{"type": "LoadAnnotations", "with_bbox": True}]), pack]


def _lengthen_epoch(cfg: Config, images: int) -> None:
    dataset = cfg.train_dataloader.dataset
    repeated = type_name(dataset) == "RepeatDataset"
    times = math.ceil((cfg.get("min_epoch_images") or 0) / images)
    if times > (dataset.times if repeated else 1):
        inner = dataset.dataset if repeated else dataset
        cfg.train_dataloader.dataset = {"type": "RepeatDataset", "times": times, "dataset": inner}
        _log(f"train: repeated {times} times an epoch, to reach min_epoch_images = {cfg.min_epoch_images}")
