"""PASCAL VOC's metric, in one process."""

from collections.abc import Sequence

import numpy as np
from mmdet.evaluation import VOCMetric, average_precision, print_map_summary
from mmdet.evaluation.functional.mean_ap import tpfp_default
from mmdet.registry import METRICS


@METRICS.register_module()
class GBDVOCMetric(VOCMetric):
    """`VOCMetric`, with the same arguments and scores.

    That starts four processes at each threshold and sends them every pair of image and class, which costs more than
    the matching itself. This visits only the pairs that have detections.
    """

    def compute_metrics(self, results: list) -> dict:
        if self.metric != "mAP" or self.scale_ranges is not None:
            return super().compute_metrics(results)
        classes = self.dataset_meta["classes"]
        means = {}
        for threshold in self.iou_thrs:
            rows = [self._score_class(results, label, threshold) for label in range(len(classes))]
            means[threshold] = float(np.mean([row["ap"] for row in rows if row["num_gts"]] or 0))
            print_map_summary(means[threshold], rows, classes, logger="current")
        scores = {f"AP{int(threshold * 100):02d}": round(mean, 3) for threshold, mean in means.items()}
        return {"mAP": sum(means.values()) / len(means), **scores}

    def _score_class(self, results: Sequence[tuple[dict, list]], label: int, threshold: float) -> dict:
        """One row of `print_map_summary`'s table."""
        matches = [np.empty((3, 0), np.float32)]  # The rows are score, true positive and false positive.
        for truth, detections in results:
            if len(found := detections[label]):
                boxes = truth["bboxes"][truth["labels"] == label]
                ignored = truth["bboxes_ignore"][truth["labels_ignore"] == label]
                flags = tpfp_default(found, boxes, ignored, threshold, use_legacy_coordinate=True)
                matches.append(np.vstack([found[:, -1], *flags]))
        table = np.hstack(matches)
        hits, misses = np.cumsum(table[1:, np.argsort(-table[0])], axis=1)
        objects = int(np.sum(np.concatenate([truth["labels"] for truth, _ in results]) == label))
        recall = hits.astype(np.float64) / max(objects, 1)
        ap = average_precision(recall, hits / np.maximum(hits + misses, 1), self.eval_mode)
        return {"num_gts": objects, "num_dets": len(hits), "recall": recall, "ap": ap}
