import numpy as np
import pytest
import scipy.io
import torch

from mmdet_gbd import GBDError
from mmdet_gbd.datasets import ILSVRCDataset
from mmdet_gbd.evaluation.ilsvrc import ILSVRCMetric, iou_thresholds

CLASSES = ILSVRCDataset.METAINFO["classes"]


def instances(boxes, labels):
    return {
        "bboxes": torch.tensor(np.array(boxes, np.float32)).reshape(-1, 4),
        "labels": torch.tensor(np.array(labels, np.int64)),
        "scores": torch.linspace(0.9, 0.1, len(labels)),
    }


def score(images, **options):
    """`images` has, by name, the objects and the detections, best first, each as (boxes, labels)."""
    metric = ILSVRCMetric(**options)
    metric.dataset_meta = {"classes": CLASSES}
    for name, (truth, found) in images.items():
        metric.process(None, [{"img_id": name, "gt_instances": instances(*truth), "pred_instances": instances(*found)}])
    counted = sum(len(result[-1]) for result in metric.results)
    return metric.evaluate(len(images))["ilsvrc/mAP"], counted


@pytest.mark.parametrize(
    ("objects", "boxes", "labels", "expected"),
    [
        ([[5, 5, 14, 14]], [[0, 0, 19, 19]], [0], 1),  # The devkit's example: IoU 0.25 finds a 10x10 object.
        ([[5, 5, 14, 14]], [[0, 0, 20, 19]], [0], 0),
        ([[0, 0, 99, 99]], [[0, 0, 99, 49]], [0], 1),
        ([[0, 0, 99, 99]], [[0, 0, 99, 48]], [0], 0),
        ([[0, 0, 99, 99]], [[0, 0, 99, 99]], [1], 0),
        ([[0, 0, 99, 99]], [], [], 0),
        ([[0, 0, 99, 99], [10, 0, 109, 99]], [[0, 0, 99, 99]] * 2, [0, 0], 1),  # VOC would give a half.
        ([[0, 0, 99, 99], [200, 0, 299, 99]], [[0, 0, 99, 99], [0, 0, 99, 99], [200, 0, 299, 99]], [0, 0, 0], 5 / 6),
    ],
)
def test_matching(objects, boxes, labels, expected):
    images = {"a": ((objects, [0] * len(objects)), (boxes, labels)), "empty": (([], []), ([], []))}
    assert score(images)[0] == pytest.approx(expected)


def test_the_blacklist_removes_one_class_of_one_image(tmp_path):
    (tmp_path / "val.txt").write_text("a 1\nb 2\n")
    (tmp_path / "blacklist.txt").write_text("2 n02672831\n")
    options = {"blacklist": str(tmp_path / "blacklist.txt"), "image_list": str(tmp_path / "val.txt")}
    here, there = [0, 0, 50, 50], [100, 100, 150, 150]
    images = {"b": (([here, here], [0, 1]), ([there, here], [0, 1])), "a": (([here], [0]), ([here], [0]))}
    assert score(images) == (pytest.approx((0.25 + 1) / 2), 3)
    assert score(images, **options) == (1, 2)
    (tmp_path / "val.txt").write_text("a 1\n")
    with pytest.raises(GBDError, match=r"blacklist\.txt does not go with"):
        score(images, **options)


def test_on_the_real_ground_truth(real_data, tmp_path):
    devkit = scipy.io.loadmat(real_data / "ilsvrc/ILSVRC2015_det_validation_ground_truth.mat")
    boxes = [image.T.reshape(-1, 4).astype(float) for image in devkit["gt_obj_bboxes"][0]]
    labels = [image.ravel().astype(int) - 1 for image in devkit["gt_obj_labels"][0]]
    theirs = np.concatenate([image.ravel() for image in devkit["gt_obj_thr"][0]])
    np.testing.assert_allclose(iou_thresholds(np.concatenate(boxes)), theirs)

    # Every other image's objects are found, and the rest are missed: each class's AP is then its recall.
    images = {
        str(n + 1): (truth, ([], []) if n % 2 else truth) for n, truth in enumerate(zip(boxes, labels, strict=True))
    }
    (tmp_path / "val.txt").write_text("".join(f"{name} {name}\n" for name in images))
    blacklist = real_data / "ilsvrc/ILSVRC2015_det_validation_blacklist.txt"
    counts = np.stack([np.bincount(image, minlength=200) for image in labels])
    assert (counts.sum(0) == devkit["num_pos_per_class"][0]).all()
    synsets = [line.split()[0] for line in (real_data / "ilsvrc/map_det.txt").read_text().splitlines()]
    for index, synset in map(str.split, blacklist.read_text().splitlines()):
        counts[int(index) - 1, synsets.index(synset)] = 0
    result = score(images, blacklist=str(blacklist), image_list=str(tmp_path / "val.txt"))
    assert result == (pytest.approx((counts[::2].sum(0) / counts.sum(0)).mean()), 55_502 - 893)
