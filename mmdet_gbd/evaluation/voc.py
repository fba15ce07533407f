"""PASCAL VOC's metric, in one process."""

from collections.abc import Sequence

import numpy as np
from mmdet.evaluation import VOCMetric, average_precision, print_map_summary
from mmdet.evaluation.functional import bbox_overlaps
from mmdet.registry import METRICS


def _nearest_objects(results: Sequence[tuple[dict, list]], label: int) -> np.ndarray:
    """(4, D) for a class's detections, best first.

    The rows are the largest overlap, the object that it is with, whether that counts, and the detection's turn among
    its image's, which breaks ties as MMDetection does.
    """
    columns, seen = [np.empty((5, 0))], 0
    for truth, detections in results:
        if len(found := detections[label]):
            counted = truth["bboxes"][truth["labels"] == label]
            boxes = np.vstack([counted, truth["bboxes_ignore"][truth["labels_ignore"] == label]])
            overlaps = np.full((len(found), 1), -1.0)
            if len(boxes):
                overlaps = bbox_overlaps(found, boxes, use_legacy_coordinate=True)
            nearest = overlaps.argmax(axis=1)
            turn = np.argsort(-found[:, -1]).argsort()
            columns.append(np.array([found[:, -1], overlaps.max(axis=1), seen + nearest, nearest < len(counted), turn]))
            seen += len(boxes)
    table = np.hstack(columns)
    return table[1:, np.argsort(-table[0].astype(np.float32))]


@METRICS.register_module()
class GBDVOCMetric(VOCMetric):
    """`VOCMetric`, with the same arguments and scores.

    That starts four processes at each threshold and sends them every pair of image and class, which costs more than
    the matching itself. This visits only the pairs that have detections, once for all thresholds.
    """

    def compute_metrics(self, results: list) -> dict:
        if self.metric != "mAP" or self.scale_ranges is not None:
            return super().compute_metrics(results)
        classes = self.dataset_meta["classes"]
        nearest = [_nearest_objects(results, label) for label in range(len(classes))]
        counts = np.bincount(np.concatenate([truth["labels"] for truth, _ in results]), minlength=len(classes))
        means = {}
        for threshold in self.iou_thrs:
            rows = [self._score_class(*pair, threshold) for pair in zip(nearest, counts.tolist(), strict=False)]
            means[threshold] = float(np.mean([row["ap"] for row in rows if row["num_gts"]] or 0))
            print_map_summary(means[threshold], rows, classes, logger="current")
        scores = {f"AP{int(threshold * 100):02d}": round(mean, 3) for threshold, mean in means.items()}
        return {"mAP": sum(means.values()) / len(means), **scores}

    def _score_class(self, nearest: np.ndarray, objects: int, threshold: float) -> dict:
        """One row of `print_map_summary`'s table."""
        overlap, identity, counted, turn = nearest
        matched = overlap.astype(np.float32) >= threshold
        first = np.zeros_like(matched)
        claims = np.flatnonzero(matched)[turn[matched].argsort()]
        first[claims[np.unique(identity[claims], return_index=True)[1]]] = True
        hits = np.cumsum(first & (counted == 1))
        misses = np.cumsum(~matched | (~first & (counted == 1)))
        recall = hits / max(objects, 1)
        ap = average_precision(recall, hits / np.maximum(hits + misses, 1), self.eval_mode)
        return {"num_gts": objects, "num_dets": len(hits), "recall": recall, "ap": ap}
