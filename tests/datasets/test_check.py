import json
import pickle

import numpy as np
import pytest
from mmdet.registry import DATASETS
from PIL import Image

from mmdet_gbd import GBDError
from mmdet_gbd.datasets import check_config, config_classes


@pytest.fixture
def cfg(files, tmp_path):
    def loader(split):
        files.coco_split(tmp_path / f"{split}.json", tmp_path / split, "ab")
        dataset = dict(type="GBDCocoDataset", data_root=str(tmp_path), ann_file=f"{split}.json")
        return {"dataset": dataset | dict(data_prefix={"img": split}, metainfo={"classes": files.CLASSES})}

    model = {"rpn_head": {"num_classes": 1}, "roi_head": {"bbox_head": [{"num_classes": 2}, {"num_classes": 2}]}}
    return {"model": model, "train_dataloader": loader("train"), "val_dataloader": loader("val")}


@pytest.mark.parametrize("kind", ["GBDCocoDataset", "CocoDataset"])
def test_counts_without_pipelines_or_proposals(cfg, files, tmp_path, kind):
    content = json.loads((tmp_path / "train.json").read_text())
    content["annotations"][0]["iscrowd"] = 1
    content["annotations"][2]["bbox"][2] = 0
    content["images"].append(content["images"][0] | {"id": 9, "file_name": "empty.jpg"})
    (tmp_path / "train.json").write_text(json.dumps(content))
    files.picture(tmp_path / "train/empty.jpg")
    train = cfg["train_dataloader"]["dataset"]
    train.update(type=kind, filter_cfg={"filter_empty_gt": True}, proposal_file="no.pkl", pipeline=[{"type": "No"}])
    cfg["train_dataloader"]["dataset"] = {"type": "RepeatDataset", "times": 3, "dataset": train}
    report = check_config(cfg).as_json()
    assert report["classes"] == ["dog", "cat"] and list(report["splits"]) == ["train", "val"]
    assert report["splits"]["train"] == {
        "images": 2,
        "boxes": 2,
        "ignored": 1,
        "class_images": {"cat": 2},
        "class_boxes": {"cat": 2},
        "dropped": {"boxes of zero area": 1, "images without boxes, or under min_size": 1},
    }
    assert report["notes"] == ["train: no boxes to learn from for (dog)"]


def test_a_stock_datasets_remote_pictures_are_not_opened(cfg):
    cfg["train_dataloader"]["dataset"].update(type="CocoDataset", data_prefix={"img": "s3://bucket/train"})
    assert check_config(cfg).splits["train"].boxes == 4


def test_a_dataset_of_another_kind(cfg, files, tmp_path):
    entry = {"img_path": "train/a.jpg", "instances": [{"bbox": [1, 1, 9, 9], "bbox_label": 1}]}
    files.text(tmp_path / "list.json", json.dumps({"metainfo": {}, "data_list": [entry]}))
    cfg["train_dataloader"]["dataset"].update(type="BaseDetDataset", ann_file="list.json", data_prefix={"img_path": ""})
    assert check_config(cfg).splits["train"].class_boxes == {"cat": 1}


def test_the_dataset_reuses_the_checks_parse(cfg, monkeypatch):
    check_config(cfg)
    monkeypatch.setattr("mmdet_gbd.datasets.text.json", None)
    assert len(DATASETS.build(cfg["train_dataloader"]["dataset"])) == 2


def test_class_count(cfg):
    cfg["model"]["roi_head"]["bbox_head"][1]["num_classes"] = 80
    with pytest.raises(GBDError, match=r"model\.roi_head\.bbox_head\.1\.num_classes is 80, but the data has 2"):
        check_config(cfg)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (dict(metainfo={"classes": ("cat", "dog")}), r"\(dog, cat\), but the val data has \(cat, dog\)"),
        (dict(ann_file="missing.json"), r"missing\.json: not found\. .* pass --data"),
        (dict(data_prefix={"img": "missing"}), r"missing/a\.jpg: cannot read the picture: No such file"),
        (dict(filter_cfg={"min_size": 100}), r"val\.json: no usable image among the 2"),
        (dict(pipeline=[{"type": "LoadAnnotations", "with_mask": True}]), r"val\.json: .*a\.jpg has no mask"),
        (dict(metainfo={"CLASSES": ("dog", "cat")}), r"the val dataset has `metainfo\.CLASSES`, which is not read"),
        (dict(metainfo={"class_names": ("dog", "cat")}), r"`metainfo\.class_names`"),
        (dict(metainfo=None, classes=("dog", "cat")), r"has `classes`, .* Write `metainfo=dict\(classes="),
        (dict(type="Typo"), "'Typo' is not registered"),
    ],
)
def test_refuses_configs(cfg, changes, cause):
    cfg["val_dataloader"]["dataset"].update(changes)
    with pytest.raises(GBDError, match=cause):
        check_config(cfg)


@pytest.mark.parametrize(
    ("size", "orientation", "cause"),
    [((32, 24), 1, "32x24. Correct the size"), ((64, 48), 6, "48x64. Its EXIF"), ((48, 64), 1, "48x64. Either")],
)
def test_a_size_that_contradicts_the_picture(cfg, files, tmp_path, size, orientation, cause):
    exif = Image.Exif()
    exif[274] = orientation
    files.picture(tmp_path / "val/b.jpg", size=size, exif=exif)
    with pytest.raises(GBDError, match=rf"val\.json: records a size of 64x48, but .*b\.jpg is {cause}"):
        check_config(cfg)


@pytest.mark.parametrize(
    ("kind", "names", "cause"),
    [
        ("CocoDataset", ("cat", "dog"), "CocoDataset would give 'cat' the label 0"),
        ("CocoDataset", ("dog", "Cat"), "the class 'Cat' is not among"),
        ("GBDCocoDataset", ("cat", "dog"), "CocoMetric would give 'cat' the label 0"),
    ],
)
def test_mmdetections_silent_mistakes(cfg, files, tmp_path, kind, names, cause):
    path = files.coco_split(tmp_path / "val.json", tmp_path / "val", "abc", names)
    cfg["val_dataloader"]["dataset"]["type"] = kind
    cfg["val_evaluator"] = {"type": "CocoMetric", "ann_file": str(path)}
    with pytest.raises(GBDError, match=cause):
        check_config(cfg)


def test_says_when_val_is_trained_on(cfg):
    cfg["val_dataloader"] = cfg["train_dataloader"]
    assert "val: 2 of its images are also trained on" in check_config(cfg).table()


def test_names_copies_that_the_users_own_config_scores(cfg, tmp_path):
    (tmp_path / "val/b.jpg").write_bytes((tmp_path / "train/a.jpg").read_bytes())
    report = check_config(cfg)
    assert report.notes == ["val: 1 of its images are also trained on, so its scores are too high: (b.jpg)"]
    assert pickle.loads(pickle.dumps(report)) == report


@pytest.mark.parametrize(("kind", "flag"), [("CocoDataset", "iscrowd"), ("GBDCocoDataset", "ignore")])
def test_nothing_to_learn_from(cfg, tmp_path, kind, flag):
    content = json.loads((tmp_path / "train.json").read_text())
    content["annotations"] = [one | {flag: 1} for one in content["annotations"]]
    (tmp_path / "train.json").write_text(json.dumps(content))
    cfg["train_dataloader"]["dataset"]["type"] = kind
    with pytest.raises(GBDError, match=r"train\.json: all 4 objects are marked iscrowd.*use_ignored"):
        check_config(cfg)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-24]), "damaged inside.* To leave such pictures out"),
        (lambda path: Image.fromarray(np.eye(48, 64, dtype="u2") * 900 + 800).save(path, "PNG"), "would not load"),
    ],
)
def test_a_stock_dataset_stops_at_what_only_ours_handle(cfg, files, tmp_path, spoil, cause):
    files.text(tmp_path / "train.json", json.dumps(files.coco(["a.jpg", "b.png"])))
    spoil((tmp_path / "train/b.jpg").rename(tmp_path / "train/b.png"))
    cfg["train_dataloader"]["dataset"].update(type="CocoDataset", pipeline=[{"type": "LoadImageFromFile"}])
    with pytest.raises(GBDError, match=rf"b\.png: .*{cause}.*GBDCocoDataset"):
        check_config(cfg)


def test_config_classes_reads_no_annotations(stock):
    assert config_classes(stock("voc"), "train")[::19] == ("aeroplane", "tvmonitor")
    one = stock("coco", options={"val_dataloader.dataset.metainfo": {"classes": "cat"}, "test_dataloader": None})
    assert (config_classes(one, "val"), config_classes(one, "test")) == (("cat",), ())
