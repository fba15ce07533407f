import numpy as np
import pytest
from mmdet.datasets.api_wrappers import COCOeval

from mmdet_gbd.evaluation.coco import GBDCocoMetric, _as_file


def crowd(count):
    """Boxes that often overlap, a crowd region, and detections with misses and duplicates."""
    random = np.random.default_rng(0)
    corners = random.uniform(0, 200, (count, 2))
    boxes = np.hstack([corners, corners + 20])
    objects = [{"bbox": box, "bbox_label": 0} for box in boxes.tolist()]
    objects.append({"bbox": [0, 0, 60, 60], "bbox_label": 0, "ignore_flag": 1})
    found = boxes[random.integers(count, size=2 * count)] + random.normal(0, 1.5, (2 * count, 4))
    prediction = {"img_id": 0, "bboxes": found, "scores": random.random(2 * count), "labels": np.zeros(2 * count, int)}
    return {"img_id": 0, "width": 220, "height": 220, "anns": objects}, prediction


def test_a_crowd_scores_as_in_pycocotools_without_its_limit():
    sample, prediction = crowd(150)
    scores = {}
    for every_detection in (False, True):
        metric = GBDCocoMetric(every_detection=every_detection)
        metric.dataset_meta = {"classes": ("cell",)}
        scores[every_detection] = metric.compute_metrics([(sample, prediction)])["bbox_mAP"]

    truth = metric._ground_truth([_as_file([sample], ["cell"]).records[0]._replace(width=220, height=220)], ["cell"])
    rows = zip(prediction["bboxes"], prediction["scores"], strict=True)
    found = [{"image_id": 0, "category_id": 0, "bbox": metric.xyxy2xywh(box), "score": score} for box, score in rows]
    reference = COCOeval(truth, truth.loadRes(found), "bbox")
    reference.params.maxDets = [1000]
    reference.evaluate()
    reference.accumulate()
    assert scores[True] == pytest.approx(reference.eval["precision"][:, :, 0, 0, 0].mean(), abs=6e-4)
    assert scores[False] < scores[True] - 0.05
