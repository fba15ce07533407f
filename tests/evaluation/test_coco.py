import json

import numpy as np
import pytest
import torch
from mmdet.datasets import CocoDataset
from mmdet.evaluation import CocoMetric
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdet_gbd.datasets import GBDCocoDataset
from mmdet_gbd.evaluation import GBDCocoMetric

CLASSES = CocoDataset.METAINFO["classes"]


@pytest.fixture(scope="module")
def clean(real_data):
    return real_data / "coco/annotations/instances_val2017.json"


def score(metric, clean, image_id=int):
    """Score the true objects, each moved at random."""
    content, rng = json.loads(clean.read_text()), np.random.default_rng(0)
    labels = {one["id"]: CLASSES.index(one["name"]) for one in content["categories"]}
    metric.dataset_meta = {"classes": CLASSES}
    for image in content["images"]:
        objects = [one for one in content["annotations"] if one["image_id"] == image["id"] and not one["iscrowd"]]
        size, moves = (image["height"], image["width"]), rng.uniform(0, 6, len(objects))
        boxes = np.reshape([one["bbox"] for one in objects], (-1, 4))
        boxes[:, 2:] += boxes[:, :2]
        polygons = [
            [np.add(p, move).tolist() for p in one["segmentation"]] for one, move in zip(objects, moves, strict=True)
        ]
        prediction = {
            "bboxes": torch.tensor(boxes + moves[:, None]),
            "scores": torch.tensor(rng.random(len(objects)).round(1)),
            "labels": torch.tensor([labels[one["category_id"]] for one in objects]),
            "masks": [rle.merge(rle.frPyObjects(one, *size)) for one in polygons],
        }
        metric.process({}, [{"img_id": image_id(image["id"]), "ori_shape": size, "pred_instances": prediction}])
    return {key: str(value) for key, value in metric.evaluate(len(content["images"])).items()}  # str, as NaN != NaN


def test_an_unclean_file_scores_as_mmdetection_scores_the_clean_one(clean, tmp_path):
    def image_id(number):
        return f"image {1000 - number}"

    content = json.loads(clean.read_text())
    content["categories"] = [one | {"id": 90 - one["id"]} for one in reversed(content["categories"])]
    content["images"] = [one | {"id": image_id(one["id"]), "width": float(one["width"])} for one in content["images"]]
    for index, one in enumerate(content["annotations"]):
        one.update(id=index, image_id=image_id(one["image_id"]), category_id=90 - one["category_id"])
        del one["area"]
        if not one["iscrowd"]:
            del one["iscrowd"]
    content["annotations"].append(content["annotations"][0] | {"bbox": [5, 5, 0, 9]})
    (tmp_path / "val.json").write_text(json.dumps(content), "utf-8-sig")

    options = dict(metric=["bbox", "segm"], classwise=True)
    expected = score(CocoMetric(str(clean), **options), clean)
    assert 0.2 < float(expected["coco/segm_mAP"]) < 0.9
    assert score(GBDCocoMetric(str(clean), **options), clean) == expected
    ours = GBDCocoMetric(str(tmp_path / "val.json"), outfile_prefix=str(tmp_path / "out"), **options)
    assert score(ours, clean, image_id) == expected

    def ids(entries):
        return {(one["image_id"], one["category_id"]) for one in entries if not one.get("iscrowd")}

    assert ids(json.loads((tmp_path / "out.segm.json").read_text())) == ids(content["annotations"])


@pytest.mark.parametrize("from_file", [True, False])
def test_ignore_and_iscrowd_score_as_in_pycocotools(tmp_path, from_file):
    flags = [{}, {"ignore": 1}, {"ignore": 1}, {"iscrowd": 1}, {"iscrowd": 1, "ignore": 0}]
    objects = [
        dict(id=i + 1, image_id=1, category_id=1, bbox=[20 * i, 0, 10, 10], area=100, iscrowd=0) | flag
        for i, flag in enumerate(flags)
    ]
    images = [dict(id=1, file_name="a.png", width=100, height=20)]
    path = tmp_path / "a.json"
    path.write_text(json.dumps(dict(info={}, images=images, annotations=objects, categories=[dict(id=1, name="cat")])))
    Image.new("RGB", (100, 20)).save(tmp_path / "a.png")
    found = [objects[i] | {"score": 0.9 - i / 10} for i in (0, 1, 3)]
    truth = COCO(str(path))
    reference = COCOeval(truth, truth.loadRes(found), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()

    metainfo = {"classes": ("cat",)}
    info = GBDCocoDataset(ann_file=str(path), data_prefix={"img": str(tmp_path)}, metainfo=metainfo)[0]
    assert [one["ignore_flag"] for one in info["instances"]] == [0, 1, 1, 1, 1]
    metric = GBDCocoMetric(str(path) if from_file else None)
    metric.dataset_meta = metainfo
    prediction = {
        "bboxes": torch.tensor([info["instances"][one["bbox"][0] // 20]["bbox"] for one in found]),
        "scores": torch.tensor([one["score"] for one in found]),
        "labels": torch.zeros(3).long(),
    }
    metric.process({}, [info | {"ori_shape": (20, 100), "pred_instances": prediction}])
    assert metric.evaluate(1)["coco/bbox_mAP"] == round(reference.stats[0], 3) == 0.663


def test_proposal_recall_without_a_file():
    metric = GBDCocoMetric(metric="proposal_fast", proposal_nums=(1, 2))
    metric.dataset_meta = {"classes": ("cat",)}
    left, right = [0, 0, 9, 9], [20, 0, 29, 9]
    for name, objects in (("both", [left, right]), ("right", [right]), ("none", [])):
        prediction = {"bboxes": torch.tensor([left, right]), "scores": torch.ones(2), "labels": torch.zeros(2).long()}
        instances = [{"bbox": box, "bbox_label": 0} for box in objects]
        metric.process({}, [dict(img_id=name, ori_shape=(30, 30), instances=instances, pred_instances=prediction)])
    assert metric.evaluate(3) == pytest.approx({"coco/AR@1": 1 / 3, "coco/AR@2": 1})
