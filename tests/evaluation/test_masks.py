"""Scoring masks, in the metric and in the report."""

import json

import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from pycocotools import mask as rle

from mmdet_gbd import GBDError
from mmdet_gbd.datasets import GBDCocoDataset
from mmdet_gbd.datasets.masks import as_run_lengths
from mmdet_gbd.engine.report_scenes import detections_in, rules_of, scenes_of
from mmdet_gbd.evaluation import GBDCocoMetric
from mmdet_gbd.evaluation.matching import match
from mmdet_gbd.evaluation.report.masks import analyse_masks
from tests.evaluation.test_coco import CLASSES


def triangle(x):
    return [[x, 0, x + 20, 0, x, 20]]


def score(labelled, **settings):
    """Three objects, of which the second's detected mask is a sliver, and the others' are triangles."""
    metric = GBDCocoMetric(metric=["segm", "bbox"], **settings)
    metric.dataset_meta = {"classes": ("cat",)}
    boxes = [[x, 0, x + 20, 20] for x in (0, 30, 60)]
    instances = [{"bbox": box, "bbox_label": 0, "mask": mask} for box, mask in zip(boxes, labelled, strict=True)]
    masks = [as_run_lengths(one, 20, 80) for one in (triangle(0), [[30, 0, 33, 0, 30, 20]], triangle(60))]
    found = {"bboxes": torch.tensor(boxes), "scores": torch.tensor([0.8, 0.9, 0.7]), "labels": torch.zeros(3).long()}
    sample = {"img_id": 1, "ori_shape": (20, 80), "instances": instances}
    metric.process({}, [sample | {"pred_instances": found | {"run_lengths": masks}}])
    scores = metric.evaluate(1)
    return scores.get("coco/segm_mAP"), scores["coco/bbox_mAP"]


def test_an_object_with_only_a_box_counts_for_boxes_alone():
    assert score([triangle(0), triangle(30), triangle(60)], partial_masks=True) == (0.442, 1)
    assert score([triangle(0), None, triangle(60)], partial_masks=True) == (1, 1)
    assert score([None, None, None], partial_masks=True) == (None, 1)
    with pytest.raises(GBDError, match="has no mask to score against"):
        score([triangle(0), None, triangle(60)])


def test_the_report_agrees_with_pycocotools(real_data, tmp_path):
    content = json.loads((real_data / "coco/annotations/instances_val2017.json").read_text())
    luck, shapes = np.random.default_rng(0), {}
    for one in content["annotations"]:
        if not one["iscrowd"]:
            moved = [(np.array(polygon) + luck.integers(6)).tolist() for polygon in one["segmentation"]]
            shapes.setdefault(one["image_id"], []).append((one, moved))
            if luck.random() < 0.2:
                del one["segmentation"]
    (path := tmp_path / "val.json").write_text(json.dumps(content))
    dataset = GBDCocoDataset(ann_file=str(path), data_prefix={"img": str(real_data / "coco/val2017")}, test_mode=True)
    labels = {one["id"]: CLASSES.index(one["name"]) for one in content["categories"]}
    metric, samples = GBDCocoMetric(str(path), ["segm", "bbox"], partial_masks=True), []
    metric.dataset_meta = dataset.metainfo
    for image in content["images"]:
        size, own = (image["height"], image["width"]), shapes.get(image["id"], [])
        masks = [as_run_lengths(polygons, *size) for _, polygons in own]
        boxes = torch.tensor([one["bbox"] for one, _ in own]).reshape(-1, 4)
        found = InstanceData(
            bboxes=torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], dim=1),
            scores=torch.tensor(luck.random(len(own))),
            labels=torch.tensor([labels[one["category_id"]] for one, _ in own]),
            masks=torch.tensor(np.array([rle.decode(mask) for mask in masks], bool).reshape(-1, *size)),
        )
        samples.append(DetDataSample(metainfo={"img_id": image["id"], "ori_shape": size}, pred_instances=found))
    metric.process({}, [sample.to_dict() for sample in samples])
    logged = metric.evaluate(len(samples))

    scenes, rules = scenes_of(detections_in(samples), dataset, [metric]), rules_of([metric])
    masks = analyse_masks(scenes, rules, match(scenes, rules), CLASSES, 0)
    assert 0.2 < logged["coco/segm_mAP"] < 0.9 and masks["only_boxes"] > 0
    for name, key in (("AP", "mAP"), ("AP50", "mAP_50"), ("AP75", "mAP_75")):
        assert masks["overall"][name]["value"] == pytest.approx(logged[f"coco/segm_{key}"], abs=6e-4)
    ious, best = [one["iou"] for one in masks["examples"]], masks["examples"][-1]
    assert (len(ious), ious) == (12, sorted(ious))
    points = np.concatenate(best["labelled"]).reshape(-1, 2)
    assert [*points.min(0), *points.max(0)] == pytest.approx(best["box"], abs=3)
