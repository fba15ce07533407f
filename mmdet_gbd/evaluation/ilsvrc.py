"""The official metric of ILSVRC DET. Boxes are x1 y1 x2 y2 and, as in the devkit, include their last pixel."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.evaluation import average_precision, print_map_summary
from mmdet.evaluation.functional import bbox_overlaps
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from mmdet_gbd.datasets.ilsvrc_classes import CLASS_OF_SYNSET
from mmdet_gbd.datasets.text import read_list
from mmdet_gbd.errors import GBDError


def iou_thresholds(objects: np.ndarray) -> np.ndarray:
    """The IoU that finds each of (N, 4) objects: 0.5, or less for a small one, to allow 5 pixels of error all round."""
    sides = objects[:, 2:] - objects[:, :2] + 1
    return np.minimum(0.5, sides.prod(1) / (sides + 10).prod(1))


def match(boxes: np.ndarray, labels: np.ndarray, objects: np.ndarray, object_labels: np.ndarray) -> np.ndarray:
    """Which of one image's detections, given best first, find an object.

    Each takes the closest object that is still free. VOC would count it as false if a closer one were taken.
    """
    overlaps = bbox_overlaps(boxes, objects, use_legacy_coordinate=True)
    overlaps *= (labels[:, None] == object_labels) & (overlaps >= iou_thresholds(objects))
    hits = np.zeros(len(boxes), bool)
    for row in np.flatnonzero(overlaps.any(1)):
        if overlaps[row].any():
            hits[row] = True
            overlaps[:, overlaps[row].argmax()] = 0
    return hits


def _read_blacklist(path: str, image_list: str) -> dict[str, set[str]]:
    """The classes that are not scored, by image name."""
    skipped = defaultdict(set)
    try:
        names = {int(index): name for name, index in map(str.split, read_list(image_list))}
        for index, synset in map(str.split, read_list(path)):
            skipped[names[int(index)]].add(CLASS_OF_SYNSET[synset])
    except (KeyError, ValueError) as error:
        raise GBDError(
            f"{path} does not go with {image_list} ({error!r}). Expected the devkit's blacklist, with lines of "
            "INDEX WNID, and the whole of val.txt, with lines of NAME INDEX."
        ) from error
    return skipped


@METRICS.register_module()
class ILSVRCMetric(BaseMetric):
    """The area under each class's precision-recall curve, and its mean and median over the classes with objects.

    Args:
        blacklist: the devkit's list of images that are too ambiguous to score for a class.
        image_list: `ImageSets/DET/val.txt`, whose indices the blacklist uses.
        kwargs: as for `BaseMetric`.
    """

    default_prefix = "ilsvrc"

    def __init__(self, blacklist: str | None = None, image_list: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if blacklist and not image_list:
            raise GBDError(f"ILSVRCMetric: {blacklist} numbers its images, so image_list must name val.txt.")
        self.skipped = _read_blacklist(blacklist, image_list) if blacklist and image_list else {}

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        classes = self.dataset_meta["classes"]
        for sample in data_samples:
            truth, found = sample["gt_instances"], sample["pred_instances"]
            objects, boxes, scores = (
                values.float().cpu().numpy() for values in (truth["bboxes"], found["bboxes"], found["scores"])
            )
            object_labels, labels = truth["labels"].cpu().numpy(), found["labels"].cpu().numpy()
            skipped = [classes.index(name) for name in self.skipped.get(sample["img_id"], ()) if name in classes]
            order = np.argsort(-scores, kind="stable")
            order = order[~np.isin(labels[order], skipped)]
            hits = match(boxes[order], labels[order], objects, object_labels)
            self.results.append((scores[order], labels[order], hits, object_labels[~np.isin(object_labels, skipped)]))

    def compute_metrics(self, results: list) -> dict[str, float]:
        classes = self.dataset_meta["classes"]
        scores, labels, hits, object_labels = map(np.concatenate, zip(*results, strict=True))
        order = np.argsort(-scores, kind="stable")
        labels, hits, rows = labels[order], hits[order], []
        for label, objects in enumerate(np.bincount(object_labels, minlength=len(classes))):
            found = np.cumsum(hits[labels == label])
            recall, precision = found / max(objects, 1), found / np.arange(1, len(found) + 1)
            ap = average_precision(recall, precision, "area")
            rows.append({"num_gts": objects, "num_dets": len(found), "recall": recall, "ap": ap})
        scored = [float(row["ap"]) for row in rows if row["num_gts"]] or [0.0]
        print_map_summary(np.mean(scored), rows, classes, logger="current")
        return {"mAP": float(np.mean(scored)), "median_AP": float(np.median(scored))}
