"""Pointing a config at a user's folder: what `--data` does."""

import math
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from mmdet_gbd.datasets.check import read_dataset
from mmdet_gbd.datasets.configs import SPLITS, class_counts, config_classes, leaf_datasets, metrics_of, type_name
from mmdet_gbd.datasets.layouts import UNSPLIT, Source, find_sources
from mmdet_gbd.datasets.records import clean_name, without_gc
from mmdet_gbd.datasets.report import abridged
from mmdet_gbd.errors import GBDError

_KEPT_KEYS = ("pipeline", "test_mode", "filter_cfg", "return_classes")
_META_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")
_OUR_METRICS = {"CocoMetric": "GBDCocoMetric", "VOCMetric": "GBDVOCMetric"}


@without_gc()
def apply_data(cfg: Config, folder: str | Path, options: Mapping[str, Any] | None = None) -> None:
    """Make `cfg` use a COCO-JSON or VOC-XML folder: its datasets, class counts and evaluators. Pipelines stay.

    `options`, by dotted key, win over what is chosen here. They address the train set as the config wraps it, before
    `min_epoch_images` repeats it.
    """
    root = Path(os.path.abspath(os.path.expanduser(folder)))
    found = find_sources(root, _log)
    sources = _assign_splits(found)
    before = config_classes(cfg, "train") or config_classes(cfg, "test")
    classes = _choose_classes(cfg, before, {name for source in sources.values() for name in source.classes}, root)
    for _, head in class_counts(cfg.get("model")):
        head["num_classes"] = len(classes)

    files: dict[str, set[str]] = {}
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
        files[split] = {info["img_path"] for info in read_dataset(dataset)[1]}
        _log(f"{split}: {len(files[split])} images, from {sources[split].path}")
        if split != "train" and (shared := files[split] & files.get("train", set())):
            raise GBDError(
                f"{root / sources[split].path}: {len(shared)} of its images, such as {min(shared)}, are also in "
                f"{sources['train'].path}, so the scores would be too high. Keep each image in one split."
            )
    cfg.merge_from_dict(dict(options or {}))
    if "train" in files and cfg.get("train_dataloader"):
        _lengthen_epoch(cfg, len(files["train"]))


def _log(message: str) -> None:
    print(f"data: {message}", file=sys.stderr)


def _assign_splits(found: dict[str, Source]) -> dict[str, Source]:
    """Choose train, val and test. A missing one of val and test is the other; if both are, a fifth is held out."""
    name = next((name for name in ("train", "trainval", UNSPLIT) if name in found), None)
    val, test = None if name == "trainval" else found.get("val"), found.get("test")
    if name and UNSPLIT in found and name != UNSPLIT:
        _log(f"{found[UNSPLIT].path} is not used: its name has no train, val or test in it")
    sources = {"train": found[name]} if name else {}
    if not val and not test:
        whole = sources["train"]
        sources["train"] = Source(f"four fifths of {whole.path}", whole.dataset | {"held_out": False}, whole.classes)
        val = Source(f"the other fifth of {whole.path}", whole.dataset | {"held_out": True}, whole.classes)
    return sources | {split: one for split, one in (("val", val or test), ("test", test or val)) if one}


def _choose_classes(cfg: Config, before: tuple[str, ...], names: set[str], root: Path) -> tuple[str, ...]:
    """The config's own list where it fits, so that its checkpoints still do; otherwise the names, sorted."""
    if not names:
        raise GBDError(f"{root}: its annotations hold no objects.")
    known = set(map(clean_name, before))
    spelt_out = any("classes" in (leaf.get("metainfo") or {}) for s in SPLITS for leaf in leaf_datasets(cfg, s))
    keep = names == known or (spelt_out and names < known)
    classes = before if keep else tuple(sorted(names))
    _log(f"{root} has {len(names)} classes; the labels are{' still' if keep else ''} {abridged(classes)}")
    return classes


def _replace_dataset(cfg: Config, split: str, new: dict) -> ConfigDict:
    """Put `new` in the place of the split's first dataset, inside its wrappers, and remove any others."""
    dataset = cfg[f"{split}_dataloader"]["dataset"]
    while "datasets" in dataset or "dataset" in dataset:
        if "datasets" in dataset:
            dataset["datasets"] = dataset["datasets"][:1]
        dataset = dataset["datasets"][0] if "datasets" in dataset else dataset["dataset"]
    kept = {key: dataset[key] for key in _KEPT_KEYS if key in dataset}
    if kept.get("filter_cfg"):  # VOC's recipe ignores boxes under 32 pixels, which may be all that the user has.
        kept["filter_cfg"] = {key: value for key, value in kept["filter_cfg"].items() if key != "bbox_min_size"}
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
