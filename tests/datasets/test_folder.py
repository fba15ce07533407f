import json
import pickle
import random
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from mmdet.registry import DATASETS, METRICS
from mmengine.config import Config
from PIL import Image

from mmdet_gbd import GBDError
from mmdet_gbd.datasets import SPLITS, apply_data, check_config, config_classes
from mmdet_gbd.datasets.check import read_dataset
from mmdet_gbd.datasets.configs import leaf_datasets
from mmdet_gbd.datasets.images import read_image


def images(cfg, split):
    (dataset,) = leaf_datasets(cfg, split)
    return sorted(Path(info["img_path"]) for info in read_dataset(dataset)[1])


# Each gives the annotations, the pictures' folder and the image list of the split `{}`.
LAYOUTS = {
    "COCO": ("annotations/instances_{}2017.json", "{}2017", None),
    "CVAT COCO": ("annotations/instances_{}.json", "images/{}", None),
    "one image folder": ("{}.json", "images", None),
    "Roboflow COCO": ("{}/_annotations.coco.json", "{}", None),
    "Roboflow VOC": ("{}", "{}", None),
    "VOC": ("Annotations", "JPEGImages", "ImageSets/Main/{}.txt"),
    "VOCdevkit": ("VOC2007/Annotations", "VOC2007/JPEGImages", "VOC2007/ImageSets/Main/{}.txt"),
    "folder a split": ("{}/annotations", "{}/images", None),
    "split inside": ("labels/{}", "images/{}", None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_finds_the_splits(files, stock, tmp_path, layout):
    root, expected = tmp_path / "mes données", {}
    for split, word in zip(SPLITS, ("train", "valid" if "Roboflow" in layout else "Val", "test"), strict=True):
        annotations, folder, image_list = (part and root / part.format(word) for part in LAYOUTS[layout])
        stems = ["1", "2"] if "{}" in LAYOUTS[layout][1] else [f"{split}1", f"{split}2"]
        if annotations.suffix:
            files.coco_split(annotations, folder, stems)
        else:
            files.voc_split(annotations, folder, stems, image_list)
        expected[split] = [folder / f"{stem}.jpg" for stem in stems]
    for junk in ("__MACOSX/train/1.xml", "train/._1.xml", "work_dirs/a/scalars.json"):
        files.text(root / junk, "junk")
    files.text(root / "notes.json", "{}")
    cfg = stock("voc", root)
    assert {split: images(cfg, split) for split in SPLITS} == expected
    assert check_config(cfg).splits["val"].class_boxes == {"cat": 2, "dog": 2}


@pytest.mark.parametrize("count", [2, 40])
def test_a_folder_without_splits_holds_out_the_same_images_in_either_format(files, stock, tmp_path, capsys, count):
    stems = [f"photo {i}" for i in range(count)]
    files.voc_split(tmp_path / "a", tmp_path / "a", stems)
    files.coco_split(tmp_path / "b/annotations/instances_default.json", tmp_path / "b/images/default", stems)
    xml, coco = ([{path.stem for path in images(stock("voc", tmp_path / d), s)} for s in SPLITS] for d in "ab")
    train, val, test = xml
    assert xml == coco and val == test and train == set(stems) - val
    assert 0.1 <= len(val) / count <= 0.5
    assert "the other fifth" in capsys.readouterr().err


def test_augmented_copies_stay_on_one_side(files, stock, tmp_path):
    files.voc_split(tmp_path / "train", tmp_path / "train", [f"{i}_jpg.rf.{k}" for i in range(10) for k in "abc"])
    cfg = stock("voc", tmp_path)
    train, val = ({path.name.split(".")[0] for path in images(cfg, split)} for split in ("train", "val"))
    assert val and not train & val


def test_val_is_not_used_beside_trainval(files, stock, tmp_path):
    for name, stems in {"trainval": "ab", "val": "b", "test": "c", "dog_train": "a"}.items():
        files.voc_split(
            tmp_path / "Annotations", tmp_path / "JPEGImages", stems, tmp_path / f"ImageSets/Main/{name}.txt"
        )
    cfg = stock("voc", tmp_path)
    assert [[path.stem for path in images(cfg, split)] for split in SPLITS] == [["a", "b"], ["c"], ["c"]]


def save_copy(source, target, how):
    target.parent.mkdir(parents=True, exist_ok=True)
    if how == "bytes":
        target.write_bytes(source.read_bytes())
    else:
        Image.open(source).save(target, **{"pixels": {"format": "PNG"}, "saved again": {"quality": 95}}[how])


@pytest.mark.parametrize("how", ["bytes", "pixels", "saved again"])
def test_copies_stay_on_one_side(files, stock, tmp_path, how):
    files.voc_split(tmp_path, tmp_path, [f"p{i}" for i in range(20)])
    before = images(stock("voc", tmp_path), "val")
    for i in range(20):
        files.text(tmp_path / f"p{i} - Copy.xml", files.xml())
        save_copy(tmp_path / f"p{i}.jpg", tmp_path / f"p{i} - Copy.jpg", how)
    cfg = stock("voc", tmp_path)
    assert set(images(cfg, "val")) == {*before, *(path.with_stem(f"{path.stem} - Copy") for path in before)}
    assert len(images(cfg, "train")) == 40 - 2 * len(before)


@pytest.mark.parametrize("how", ["bytes", "pixels", "saved again"])
def test_a_picture_that_is_trained_on_is_not_scored(files, stock, tmp_path, capsys, how):
    root = tmp_path / "data"
    files.coco_split(root / "train.json", root, "ab")
    files.coco_split(root / "val.json", root, "bcd")
    save_copy(root / "a.jpg", root / "d.jpg", how)
    stock("coco", root).dump(tmp_path / "dumped.py")
    assert "2 more are excluded, since they are also trained on: (b.jpg, d.jpg = a.jpg)" in capsys.readouterr().err
    cfg = Config.fromfile(str(tmp_path / "dumped.py"))
    assert [[path.stem for path in images(cfg, split)] for split in SPLITS] == [["a", "b"], ["c"], ["c"]]
    report = check_config(cfg)
    assert report.splits["val"].dropped == {"excluded pictures": 2} and not report.notes


def test_a_fixed_cameras_frames_are_no_copies(files, stock, tmp_path):
    for split, shift in (("train", 0), ("val", 2)):
        files.text(tmp_path / split / "a.xml", files.xml(names=["dog"], boxes=[[10 + shift, 5, 12 + shift, 7]]))
        frame = np.array(Image.open(files.picture(tmp_path / "scene.png")))
        frame[5:7, 10 + shift : 12 + shift] ^= 8
        Image.fromarray(frame).save(tmp_path / split / "a.png")
    assert images(stock("voc", tmp_path), "val") == [tmp_path / "val/a.png"]


def test_a_val_split_that_only_repeats_train_gives_way_to_a_fifth(files, stock, tmp_path):
    for split in ("train", "val"):
        files.coco_split(tmp_path / f"{split}.json", tmp_path, "abcdefgh")
    cfg = stock("coco", tmp_path)
    assert sorted(path.stem for split in ("train", "val") for path in images(cfg, split)) == list("abcdefgh")


def test_one_picture_under_two_names_cannot_be_split(files, stock, tmp_path):
    files.voc_split(tmp_path, tmp_path, "ab")
    save_copy(tmp_path / "a.jpg", tmp_path / "b.jpg", "bytes")
    with pytest.raises(GBDError, match="too few different pictures"):
        stock("voc", tmp_path)


def test_one_pair_of_lists_a_class(files, stock, tmp_path):
    files.voc_split(tmp_path / "Annotations", tmp_path / "JPEGImages", "abcdef")
    lists = {"dog_train": "a.jpg 1\nb.jpg -1", "train_train": "b 1\nc  1", "dog_val": "d -1", "train_val": "e 1\nc 1"}
    for name, text in lists.items():
        files.text(tmp_path / f"ImageSets/Main/{name}.txt", text)
    cfg = stock("voc", tmp_path)
    assert ["".join(path.stem for path in images(cfg, split)) for split in SPLITS] == ["abc", "de", "de"]


def test_placeholders_are_no_classes_but_a_class_without_objects_is(files, stock, tmp_path):
    names = ["dog", "cat", "fox", "background", "__ignore__", "N/A", "7", "-"]
    files.coco_split(tmp_path / "all.json", tmp_path, "ab", names)
    assert config_classes(stock("coco", tmp_path), "test") == ("cat", "dog", "fox")
    files.coco_split(tmp_path / "all.json", tmp_path, "ab", ["1", "background", "2"])
    assert config_classes(stock("coco", tmp_path), "test") == ("1", "2", "background")


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(path.read_bytes()[:-24]), Path.unlink])
def test_a_bad_picture_is_left_out_named_and_counted(files, stock, tmp_path, damage):
    for split, stems in (("train", "abc"), ("val", "de")):
        files.voc_split(tmp_path / split, tmp_path / split, stems)
    check_config(stock("voc", tmp_path))  # What the cache now holds must not hide the damage.
    damage(tmp_path / "train/b.jpg")
    cfg = stock("voc", tmp_path)
    report = check_config(cfg)
    assert (report.splits["train"].boxes, report.splits["train"].dropped) == (4, {"unreadable pictures": 1})
    assert f"note: train: left out {tmp_path / 'train/b.jpg'}: cannot read the picture" in report.table()
    assert len(DATASETS.build(next(leaf_datasets(cfg, "train")))) == 2
    damage(tmp_path / "train/c.jpg")
    with pytest.raises(GBDError, match=r"b\.jpg: cannot read .* 3 pictures .* 2 cannot be used"):
        stock("voc", tmp_path)


def test_a_stock_pipeline_loads_what_detect_does(files, stock, tmp_path):
    files.voc_split(tmp_path, tmp_path, "ab")
    for path in tmp_path.glob("*.jpg"):
        Image.fromarray(np.asarray(Image.open(path).convert("L")).astype("u2") + 800).save(path, "PNG")
    (config,) = leaf_datasets(stock("voc", tmp_path), "train")
    assert config.pipeline[0].type == "LoadImageFromFile"
    sample = pickle.loads(pickle.dumps(DATASETS.build(config | {"pipeline": config.pipeline[:1]})))[0]
    np.testing.assert_array_equal(sample["img"], read_image(sample["img_path"]))
    assert np.ptp(sample["img"]) > 200


def test_a_folder_for_testing_only(files, stock, tmp_path):
    files.coco_split(tmp_path / "test.json", tmp_path, "ab")
    cfg = stock("coco", tmp_path)
    assert check_config(cfg, ["test"]).splits["test"].images == 2
    with pytest.raises(GBDError, match="no train split"):
        check_config(cfg, ["train", "val"])


@pytest.mark.parametrize(
    ("splits", "cause"),
    [
        ({}, "found no annotations"),
        ({"train2014.json": "a", "train2017.json": "a"}, "both train2014.json and train2017.json"),
        ({"train.json": "../elsewhere"}, r"train\.json: its pictures, such as 1\.jpg, are nowhere"),
    ],
)
def test_refuses_folders(files, stock, tmp_path, splits, cause):
    (root := tmp_path / "data").mkdir()
    for name, folder in splits.items():
        files.coco_split(root / name, root / folder, "12")
    with pytest.raises(GBDError, match=cause):
        stock("coco", root)


def test_roboflows_heading_is_no_class(files, stock, tmp_path):
    path = files.coco_split(tmp_path / "train/_annotations.coco.json", tmp_path / "train", "ab")
    content = json.loads(path.read_text())
    classes = [one | {"supercategory": "pets"} for one in content["categories"]]
    files.text(path, json.dumps(content | {"categories": [dict(id=0, name="pets", supercategory="none"), *classes]}))
    assert config_classes(stock("coco", tmp_path), "test") == ("cat", "dog")


@pytest.fixture
def pets(files, tmp_path):
    for split, stems in (("train", "abc"), ("val", "d")):
        files.voc_split(tmp_path / "pets" / split, tmp_path / "pets" / split, stems, names=('l\'été "x"', "007"))
    return tmp_path / "pets"


@pytest.mark.parametrize(("name", "heads"), [("voc", 1), ("coco", 1), ("cascade mask", 4), ("fast", 1), ("yolox", 1)])
def test_any_config_and_its_dump(stock, pets, tmp_path, name, heads):
    no_file = {"train_dataloader.dataset.proposal_file": None} if name == "fast" else None
    before, cfg = stock(name, options=no_file), stock(name, pets)
    assert cfg.filename == before.filename
    assert cfg.pretty_text.count("num_classes=2") == cfg.pretty_text.count("num_classes=") == heads
    (old, *_), (new,) = (leaf_datasets(one, "train") for one in (before, cfg))
    assert new.pipeline == old.pipeline and "proposal_file" not in new
    assert cfg.train_dataloader.dataset.get("pipeline") == before.train_dataloader.dataset.get("pipeline")
    cfg.dump(tmp_path / "dumped.py")
    dumped = Config.fromfile(str(tmp_path / "dumped.py"))
    assert images(dumped, "train") == images(cfg, "train")
    assert DATASETS.build(dumped.train_dataloader.dataset).metainfo["classes"] == ("007", 'l\'été "x"')


def test_a_configs_own_class_order_is_kept(files, stock, tmp_path):
    files.coco_split(tmp_path / "pets/all.json", tmp_path / "pets", "ab")
    cfg = stock("coco")
    cfg.train_dataloader.dataset.metainfo = {"classes": ("dog", "fox", "cat")}
    apply_data(cfg, tmp_path / "pets")
    assert config_classes(cfg, "test") == ("dog", "fox", "cat")


@pytest.mark.parametrize(
    ("name", "least", "length"), [("coco", 10, 12), ("coco", 3, 3), ("voc", 10, 12), ("voc", 4, 9)]
)
def test_short_epochs_are_repeated(stock, pets, name, least, length):
    assert len(DATASETS.build(stock(name, pets, {"min_epoch_images": least}).train_dataloader.dataset)) == length


def test_options_win(stock, pets):
    options = {"model.bbox_head.num_classes": 7, "train_dataloader.dataset.indices": 1, "min_epoch_images": 6}
    cfg = stock("coco", pets, options)
    assert cfg.model.bbox_head.num_classes == 7
    assert len(images(cfg, "train")) == 1


def score(cfg):
    """Score detections that are the true boxes moved at random, with many tied scores, through the config's parts."""
    (config,) = leaf_datasets(cfg, "test")
    dataset = DATASETS.build(config | {"pipeline": config.pipeline[-2:]})
    metric = METRICS.build(cfg.test_evaluator)
    metric.dataset_meta = dataset.metainfo
    for index in range(len(dataset)):
        info = dataset.get_data_info(index)
        sample = dataset.pipeline(info | {"ori_shape": (info["height"], info["width"])})["data_samples"].to_dict()
        rng = np.random.default_rng(index)
        boxes = torch.tensor([one["bbox"] for one in info["instances"]])
        sample["pred_instances"] = {
            "bboxes": boxes + torch.from_numpy(rng.normal(0, 9, boxes.shape)).float(),
            "scores": torch.from_numpy(rng.random(len(boxes)).round(1)).float(),
            "labels": torch.tensor([one["bbox_label"] for one in info["instances"]]),
        }
        metric.process({}, [sample])
    return metric.evaluate(len(dataset))


@pytest.mark.parametrize("name", ["voc", "coco"])
def test_bccd_as_shuffled_coco_json_gives_the_same_table_and_scores(files, stock, real_data, tmp_path, name):
    (tmp_path / "images").symlink_to(real_data / "BCCD/JPEGImages")
    for seed, split in enumerate(SPLITS):
        names, content = ["RBC", "WBC", "Platelets"], {"images": [], "annotations": []}
        random.Random(seed).shuffle(names)
        content["categories"] = [{"id": seed * 7 + i, "name": name} for i, name in enumerate(names)]
        for stem in (real_data / f"BCCD/ImageSets/Main/{split}.txt").read_text().split():
            content["images"].append({"id": stem[::-1], "file_name": f"{stem}.jpg", "width": 640.0, "height": 480.0})
            for found in ElementTree.parse(real_data / f"BCCD/Annotations/{stem}.xml").iter("object"):
                x1, y1, x2, y2 = (int(found.findtext(f"bndbox/{tag}")) - 1 for tag in ("xmin", "ymin", "xmax", "ymax"))
                category = seed * 7 + names.index(found.findtext("name"))
                box = {"image_id": stem[::-1], "category_id": category, "bbox": [x1, y1, x2 - x1, y2 - y1]}
                content["annotations"].append(box | {"id": len(content["annotations"])})
        files.text(tmp_path / f"{split}.json", "\ufeff" + json.dumps(content))

    xml, coco = stock(name, real_data / "BCCD"), stock(name, tmp_path)
    report = check_config(xml)
    assert report.table() == check_config(coco).table()
    assert [(split.images, split.boxes) for split in report.splits.values()] == [(205, 2804), (87, 1137), (72, 945)]
    assert sum(split.dropped["boxes of zero area"] for split in report.splits.values()) == 2
    scores = score(xml)
    assert scores == score(coco)
    assert 0.3 < scores["pascal_voc/AP50" if name == "voc" else "coco/bbox_mAP_50"] < 0.95
