import numpy as np
import pytest
from mmdet.evaluation import VOCMetric

from mmdet_gbd.evaluation import GBDVOCMetric


@pytest.mark.parametrize("mode", ["11points", "area"])
def test_scores_as_mmdetection_does(mode):
    rng, results = np.random.default_rng(0), []
    for _ in range(30):
        count = rng.integers(6)
        corner = rng.uniform(0, 50, (count, 2))
        boxes = np.hstack([corner, corner + rng.uniform(10, 40, (count, 2))]).astype(np.float32)
        labels, hard = rng.integers(3, size=count), rng.random(count) < 0.2
        truth = dict(bboxes=boxes[~hard], labels=labels[~hard], bboxes_ignore=boxes[hard], labels_ignore=labels[hard])
        moved = np.tile(boxes, (2, 1)) + rng.normal(0, 2, (2 * count, 4))
        found = np.hstack([moved, rng.random((2 * count, 1)).round(1)]).astype(np.float32)
        # Class 2 is never detected, and class 3 is detected but never there.
        results.append((truth, [found[np.tile(labels, 2) == label] for label in (0, 1, -1, 2)]))

    scores = []
    for kind in (VOCMetric, GBDVOCMetric):
        metric = kind(iou_thrs=[0.5, 0.75], eval_mode=mode)
        metric.dataset_meta = {"classes": tuple("abcd")}
        scores.append(dict(metric.compute_metrics(results)))
    assert scores[1] == pytest.approx(scores[0], abs=1e-6)
    assert 0 < scores[1]["AP75"] < scores[1]["AP50"] < 0.67
