"""Checking a config's data before a run depends on it."""

import difflib
import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

from mmdet.datasets import CocoDataset, VOCDataset, XMLDataset
from mmdet.registry import DATASETS
from mmengine.dataset import BaseDataset

from mmdet_gbd.datasets.base import RecordDataset, class_names
from mmdet_gbd.datasets.check_pictures import check_pictures
from mmdet_gbd.datasets.coco import read_coco
from mmdet_gbd.datasets.configs import (
    SAFE_PROPOSAL_FILE,
    SPLITS,
    class_counts,
    dataset_class,
    dataset_classes,
    find_steps,
    leaf_datasets,
    metrics_of,
    type_name,
)
from mmdet_gbd.datasets.copies import Shot, trained_on
from mmdet_gbd.datasets.mask_loading import LoadMaskAnnotations
from mmdet_gbd.datasets.masks import is_outline, why_damaged
from mmdet_gbd.datasets.object_sizes import size_notes
from mmdet_gbd.datasets.records import clean_name, forget_parsed, without_gc
from mmdet_gbd.datasets.report import Report, SplitReport, abridged
from mmdet_gbd.errors import GBDError

_OUR_TYPES = {CocoDataset: "GBDCocoDataset", VOCDataset: "GBDVOCDataset", XMLDataset: "GBDVOCDataset"}
_MOST_NAMED = 100
_CLASS_KEYS = ("classes", "class_names", "names", "categories", "labels")


@without_gc()
def check_config(cfg: Mapping, splits: Sequence[str] = SPLITS) -> Report:
    """Count what the splits hold, and raise `GBDError` at the first thing that cannot be right.

    It reads the annotations, decodes the pictures that it has not seen before, and runs no pipeline. Splits that the
    config leaves unset are skipped; but when only some splits are asked for, the first of them must be set.
    """
    datasets = {split: found for split in splits if (found := list(leaf_datasets(cfg, split)))}
    if not datasets or (len(splits) < len(SPLITS) and splits[0] not in datasets):
        raise GBDError(f"There is no {splits[0]} split: the config, or the folder given to --data, has none.")
    report = Report(_check_classes(cfg, datasets), {}, [])
    shots: dict[str, list[Shot]] = {}
    for split, leaves in datasets.items():
        counts, shots[split] = report.splits.setdefault(split, SplitReport()), []
        for leaf in leaves:
            if not issubclass(dataset_class(leaf), BaseDataset):
                report.notes.append(f"{split}: a {leaf['type']} cannot be checked")
                continue
            dataset, infos = read_dataset(leaf, counts.dropped)
            _count(infos, class_names(dataset.metainfo), counts)
            _check_masks(leaf, infos)
            scored = any(metric.get("partial_masks") for metric in metrics_of(cfg, split))
            if scored or any(find_steps(leaf, LoadMaskAnnotations.__name__)):
                report.notes += _check_partial_masks(split, infos)
            if not leaf.get("backend_args"):
                shots[split] += check_pictures(infos, dataset, leaf)
            report.notes += _name_faults(split, getattr(dataset, "faults", [])) + size_notes(cfg, split, infos)
        if split == "train" and counts.ignored and not counts.boxes:
            raise GBDError(
                f"{dataset.ann_file or dataset.data_root}: all {counts.ignored} objects are marked iscrowd, ignore or "
                "difficult, or are under bbox_min_size, so there is nothing to learn from. To train on marked objects, "
                "use one of our datasets with use_ignored=True."
            )
        for metric in metrics_of(cfg, split):
            _check_metric(metric, report.classes)
        if split != "train" and (seen := trained_on(shots[split], shots.get("train", []))):
            report.notes.append(
                f"{split}: {len(seen)} of its images are also trained on, so its scores are too high: "
                f"{abridged([os.path.basename(path) for path in seen])}"
            )
    if "train" in report.splits and (
        unseen := [c for c in report.classes if not report.splits["train"].class_boxes[c]]
    ):
        report.notes.append(f"train: no boxes to learn from for {abridged(unseen)}")
    return report


def read_dataset(config: Mapping, dropped: Counter[str] | None = None) -> tuple[BaseDataset, list[dict]]:
    """A dataset and the entries that it will use, without its pipeline or proposals. Adds the rest to `dropped`."""
    dropped = Counter() if dropped is None else dropped
    kind, where = dataset_class(config), os.path.join(config.get("data_root") or "", str(config.get("ann_file") or ""))
    unused = ("proposal_file", "dataset_type") if type_name(config) == SAFE_PROPOSAL_FILE else ("proposal_file",)
    bare = {key: value for key, value in config.items() if key not in unused}
    bare |= {"type": kind, "pipeline": [], "lazy_init": True}
    if where and "://" not in where and not config.get("backend_args") and not os.path.exists(where):
        raise GBDError(
            f"{os.path.abspath(where)}: not found. The config expects its annotations there. "
            "Put the dataset in place, or pass --data with a COCO, VOC, YOLO or LabelMe folder."
        )
    if kind in _OUR_TYPES and os.path.exists(where):
        _check_stock_labels(bare, _OUR_TYPES[kind], dropped)
    try:
        with redirect_stdout(sys.stderr):  # pycocotools prints its progress.
            dataset = DATASETS.build(bare)
            listed = dataset.data_list = dataset.load_data_list()
            infos = dataset.data_list = dataset.filter_data()
            dropped += Counter({"images without boxes, or under min_size": len(listed) - len(infos)})
            if config.get("indices") is not None:
                infos = dataset._get_unserialized_subset(config["indices"])
    except GBDError:
        raise
    except Exception as error:  # Other people's dataset classes can raise anything.
        hint = f" {_OUR_TYPES[kind]} reads such files." if kind in _OUR_TYPES else ""
        raise GBDError(f"{where}: {kind.__name__} cannot load it: {type(error).__name__} ({error}).{hint}") from error
    if not infos:
        raise GBDError(f"{where}: no usable image among the {len(listed)} listed.")
    if isinstance(dataset, RecordDataset):
        dropped += dataset.dropped + dataset.left_out
    return dataset, infos


def _name_faults(split: str, faults: Sequence[str]) -> list[str]:
    more = [f"{split}: and {len(faults) - _MOST_NAMED} more"] if len(faults) > _MOST_NAMED else []
    return [f"{split}: left out {fault}" for fault in faults[:_MOST_NAMED]] + more


def _check_stock_labels(config: dict, our_type: str, dropped: Counter[str]) -> None:
    """Stop where MMDetection's own class would drop or mislabel a class in silence."""
    ours = DATASETS.build(config | {"type": our_type})
    ours.check_labels()
    if isinstance(ours, CocoDataset):
        dropped += ours.dropped
        _check_category_order(ours.ann_file, ours.metainfo["classes"], "CocoDataset")
    forget_parsed()  # A stock dataset parses the file itself, so our parsed copy would only hold memory.


def _check_category_order(ann_file: str, classes: Sequence[str], reader: str) -> None:
    """MMDetection's COCO classes number the labels in the file's order, whatever the config's is."""
    names = [clean_name(name) for name in classes]
    numbered = [name for name in read_coco(ann_file).classes if name in names]
    for label, (given, meant) in enumerate(zip(numbered, names, strict=False)):
        if given != meant:
            raise GBDError(
                f"{ann_file}: {reader} would give {given!r} the label {label}, which the config calls {meant!r}. "
                "Use GBDCocoDataset and GBDCocoMetric, which match classes by name."
            )


def _check_metric(metric: Mapping, classes: Sequence[str]) -> None:
    ann_file = metric.get("ann_file")
    if not ann_file or metric.get("backend_args") or "://" in ann_file:
        return
    if type_name(metric) == "CocoMetric" and not metric.get("sort_categories"):
        _check_category_order(ann_file, classes, "CocoMetric")
    elif type_name(metric) == "GBDCocoMetric":
        read_coco(ann_file)  # It would otherwise first be read once training is over.


def _check_classes(cfg: Mapping, datasets: Mapping[str, list]) -> tuple[str, ...]:
    source = getattr(cfg, "filename", None) or "The config"
    for split, leaves in datasets.items():
        for leaf in leaves:
            _check_classes_key(leaf, f"{source}: the {split} dataset")
    lists = [(split, names) for split, leaves in datasets.items() for names in map(dataset_classes, leaves) if names]
    if not lists:
        return ()
    first, classes = lists[0]
    for split, names in lists:
        if names != classes:
            raise GBDError(
                f"{source}: the {first} data has the classes {abridged(classes)}, but the {split} data has "
                f"{abridged(names)}. Give every dataset the same `metainfo`."
            )
    for key, head in class_counts(cfg.get("model")):
        if head["num_classes"] not in (len(classes), None):
            if not any("classes" in (leaf.get("metainfo") or {}) for leaf in datasets[first]):
                raise GBDError(
                    f"{source}: {key}.num_classes is {head['num_classes']}, but no dataset has `metainfo.classes`, so "
                    f"its type's {len(classes)} classes are assumed. Name the classes there, or pass --data."
                )
            raise GBDError(
                f"{source}: {key}.num_classes is {head['num_classes']}, but the data has {len(classes)} classes: "
                f"{abridged(classes)}. Make them agree, or pass --data to set both."
            )
    return classes


def _check_classes_key(dataset: Mapping, subject: str) -> None:
    """Stop where the classes are given under a key that MMDetection passes over in silence."""
    metainfo = dataset.get("metainfo") or {}
    if "classes" in metainfo:
        return
    written = [f"metainfo.{key}" for key in metainfo if difflib.get_close_matches(key.lower(), _CLASS_KEYS, 1, 0.8)]
    if dataset_class(dataset) in _OUR_TYPES or issubclass(dataset_class(dataset), RecordDataset):
        written += [key for key in dataset if key.lower() == "classes"]  # MMDetection 2's spelling
    if written:
        raise GBDError(f"{subject} has `{written[0]}`, which is not read. Write `metainfo=dict(classes=...)`.")


def _count(infos: list[dict], classes: Sequence[str], counts: SplitReport) -> None:
    counts.images += len(infos)
    for info in infos:
        instances = info.get("instances", [])
        labels = [one.get("bbox_label") for one in instances if not one.get("ignore_flag")]
        counts.boxes += len(labels)
        counts.ignored += len(instances) - len(labels)
        names = [classes[label] for label in labels if label in range(len(classes))]
        counts.class_boxes.update(names)
        counts.class_images.update(dict.fromkeys(names, 1))


def _check_partial_masks(split: str, infos: list[dict]) -> list[str]:
    """Stop at a damaged mask. Gives a note on the objects that have none."""
    outlined = []
    for info in infos:
        for one in info.get("instances", []):
            if one.get("mask") and (fault := why_damaged(one["mask"], one["bbox"], info["height"], info["width"])):
                raise GBDError(f"{info.get('ann_path') or split}: a mask in {info['img_path']} {fault}.")
            if not one.get("ignore_flag"):
                outlined.append(is_outline(one.get("mask")))
    bare = f"{outlined.count(False):,} of {len(outlined):,} objects"
    return [] if all(outlined) else [f"{split}: {bare} have only a box, and count for boxes but not for masks"]


def _check_masks(config: Mapping, infos: list[dict]) -> None:
    steps: list[Any] = config.get("pipeline") or []
    if any(isinstance(step, dict) and type_name(step) == "LoadAnnotations" and step.get("with_mask") for step in steps):
        for info in infos:
            if not all("mask" in instance for instance in info.get("instances", [])):
                raise GBDError(
                    f"{info.get('ann_path') or config.get('ann_file')}: an object in {info.get('img_path')} has no "
                    "mask, which this config needs. Add the masks, or use a config for boxes alone."
                )
