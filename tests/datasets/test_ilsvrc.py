import re

import pytest
from mmdet.registry import DATASETS

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.datasets import ILSVRCDataset, check_config
from mmdet_gbd.datasets.ilsvrc_classes import CLASS_OF_SYNSET

DOG, PERSON, OTHER = "n02084071", "n00007846", "n99999999"
LISTS = {
    "train": {
        "ILSVRC2013_train/n02084071/n02084071_1": (DOG, OTHER),
        "ILSVRC2013_train_extra0/ILSVRC2013_train_00000001": None,
    },
    "val1": {"ILSVRC2012_val_00000001": (DOG, PERSON), "ILSVRC2012_val_00000002": ()},
    "val2": {"ILSVRC2012_val_00000003": (PERSON, DOG), "ILSVRC2013_val_00000001": ()},
}


@pytest.fixture
def root(files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = tmp_path / "data/ILSVRC"
    for split, images in LISTS.items():
        folder = split.rstrip("12")
        files.text(root / f"ImageSets/DET/{split}.txt", "".join(f"{name} {n + 1}\n" for n, name in enumerate(images)))
        for name, synsets in images.items():
            files.picture(root / f"Data/DET/{folder}/{name}.JPEG")
            if synsets is not None:
                xml = files.xml(name, synsets, [[-1, 4, 29, 24], [31, 19, 59, 43]][: len(synsets)])
                files.text(root / f"Annotations/DET/{folder}/{name}.xml", xml)
    return root


@pytest.fixture
def cfg(root):
    return load_config("fast_rcnn_gbd_bninception_ilsvrc")


def test_training_drops_images_without_objects_and_repeats_val1(cfg):
    report = check_config(cfg)
    assert (len(report.classes), report.splits["train"].images, report.splits["test"].images) == (200, 2, 2)
    assert report.splits["train"].class_boxes == {"dog": 2, "person": 1}
    dataset = DATASETS.build(cfg.train_dataloader.dataset)
    names = [dataset.get_data_info(index)["img_id"] for index in range(len(dataset))]
    assert names == [next(iter(LISTS["train"])), *["ILSVRC2012_val_00000001"] * 36]


def test_boxes_count_from_zero_and_follow_the_files_size(cfg, root, files):
    def first():
        return DATASETS.build(cfg.test_dataloader.dataset).get_data_info(0)["instances"][0]

    assert first() == {"bbox": [0, 5, 30, 25], "bbox_label": 123, "ignore_flag": 0}
    files.picture(root / "Data/DET/val/ILSVRC2012_val_00000003.JPEG", size=(128, 96))
    assert first()["bbox"] == [0, 10, 60, 50]
    files.picture(root / "Data/DET/val/ILSVRC2012_val_00000003.JPEG", size=(48, 64))
    with pytest.raises(GBDError, match="swapped"):
        check_config(cfg)


def test_a_validation_image_needs_its_xml(cfg, root):
    (root / "Annotations/DET/val/ILSVRC2013_val_00000001.xml").unlink()
    with pytest.raises(GBDError, match=r"ILSVRC2013_val_00000001\.xml"):
        check_config(cfg)


def test_the_devkits_classes_and_xml(real_data, tmp_path, files):
    rows = [line.split() for line in (real_data / "ilsvrc/map_det.txt").read_text().splitlines()]
    assert [[synset, str(n + 1), name] for n, (synset, name) in enumerate(CLASS_OF_SYNSET.items())] == rows
    files.picture(tmp_path / "vid_sample.JPEG", size=(1280, 720))
    dataset = ILSVRCDataset(
        ann_file=str(files.text(tmp_path / "list.txt", "vid_sample 1")),
        data_prefix={"img": str(tmp_path), "ann": str(real_data / "ilsvrc")},
    )
    (turtle,) = dataset.get_data_info(0)["instances"]
    assert (turtle["bbox"], dataset.metainfo["classes"][turtle["bbox_label"]]) == ([417, 7, 606, 172], "turtle")


def test_the_rcnn_config_trains_and_is_scored_on_val2(root, files, cli):
    files.text(root / "ImageSets/DET/val.txt", "ILSVRC2012_val_00000003 1\n")
    files.text(root / "devkit/data/ILSVRC2015_det_validation_blacklist.txt", f"1 {DOG}\n")
    small = {
        "model.backbone.init_cfg": None,
        "model.roi_head.bbox_roi_extractor.roi_layer.output_size": 32,
        "model.roi_head.bbox_head.roi_feat_size": 32,
        "model.roi_head.bbox_head.block.inner_channels": 4,
        "proposals.count": 2,
        "train_cfg.max_iters": 1,
        "train_dataloader.batch_size": 2,
        "train_dataloader.num_workers": 0,
        "val_dataloader.num_workers": 0,
    }
    options = [f"{key}={value}" for key, value in small.items()]
    status, out, err = cli("train", "rcnn_gbd_bninception_ilsvrc", "--cfg-options", *options)
    assert status == 0, err
    assert dict(re.findall(r"\| (dog|person) +\| (\d)", out)) == {"dog": "0", "person": "1"}  # Objects scored
    assert "ilsvrc/mAP" in out
    assert (root.parents[1] / "work_dirs/rcnn_gbd_bninception_ilsvrc/iter_1.pth").is_file()
