"""The detector that ships. Its backbone is downloaded once, and the tests that need it skip without a network."""

import json
import shutil
from pathlib import Path

import cv2
import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
from mmdet.apis import DetInferencer
from torchvision.ops import box_convert, box_iou

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.apis.finetune import config_for_folder
from mmdet_gbd.apis.inference import Detector
from mmdet_gbd.apis.runs import train
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.datasets.demo import write_demo_data
from mmdet_gbd.files import DEFAULT_DETECTOR, default_weights, shipped_config, shipped_weights
from mmdet_gbd.models.backbones.timm_files import backbone_file, placed_backbone
from tests.test_manual import snippets

ADAPTED = "faster_rcnn_gbd_adapted_dinov2_fine_voc07"
REFINED = "faster_rcnn_gbd_refined_dinov2_voc07"
BACKBONE = "vit_small_patch14_dinov2.lvd142m"
PHOTO = Path(__file__).resolve().parents[1] / "docs/images/detection.jpg"
OBJECTS = {"person": [160.0, 137, 279, 547], "motorbike": [148.0, 241, 419, 616]}  # as drawn on it
# Of VOC2007's 000004.jpg, as its annotators labelled them.
CARS = [
    [13.0, 311, 84, 362],
    [362, 330, 500, 389],
    [235, 328, 334, 375],
    [175, 327, 252, 364],
    [139, 320, 189, 359],
    [108, 325, 150, 353],
    [84, 323, 121, 350],
]


@pytest.fixture
def weights():
    return shipped_weights(default_weights(str(shipped_config(DEFAULT_DETECTOR))))


@pytest.fixture
def photo(tmp_path, monkeypatch):
    """The README's photo without its drawing's colours, in the current folder."""
    try:
        backbone_file(BACKBONE)
    except GBDError as error:
        pytest.skip(str(error))
    monkeypatch.chdir(tmp_path)
    pixels = cv2.imread(str(PHOTO))
    drawn = cv2.dilate(np.uint8(np.ptp(pixels, axis=2) > 40), np.ones((3, 3), np.uint8))  # The photo itself is grey.
    cv2.imwrite("photo.png", cv2.inpaint(pixels, drawn, 3, cv2.INPAINT_TELEA))
    return tmp_path / "photo.png"


def found_boxes(run):
    found = json.loads(Path("detections", run, "predictions.json").read_bytes())
    boxes = box_convert(torch.tensor([entry["bbox"] for entry in found]), "xywh", "xyxy")
    return [entry["label"] for entry in found], boxes


def test_the_file_is_small(weights):
    assert weights.stat().st_size <= 20e6


def test_it_finds_the_rider_with_nothing_named_and_keeps_each_run(cli, photo):
    for run in ("1", "2"):
        status, out, _ = cli("detect", photo, "--score-thr", "0.5")
        names, boxes = found_boxes(run)
        assert (status, sorted(names), "motorbike: 1" in out) == (0, sorted(OBJECTS), True)
    assert (box_iou(torch.tensor([OBJECTS[name] for name in names]), boxes).diag() >= 0.8).all()


@pytest.mark.usefixtures("photo")
def test_it_finds_the_seven_cars(cli, real_data):
    status, out, _ = cli("detect", real_data / "selective-search/000004.jpg")
    names, boxes = found_boxes("1")
    assert (status, set(names), f"car: {len(names)}" in out) == (0, {"car"}, True)
    assert (box_iou(torch.tensor(CARS), boxes).amax(dim=1) >= 0.5).all()


def test_it_explains_itself(cli, photo):
    status, out, _ = cli("explain", photo, "--out", "why.png")
    assert (status, out.split()[0] in OBJECTS, Path("why.png").is_file()) == (0, True, True)


def test_its_export_finds_the_seven_cars_with_the_manuals_example(cli, photo, real_data):
    pytest.importorskip("onnxruntime")
    assert cli("export", "--out", "model.onnx")[0] == 0
    shutil.copy(real_data / "selective-search/000004.jpg", "photo.jpg")
    names = {}
    exec(snippets("deployment.md")[0], names)
    found = torch.from_numpy(names["boxes"][names["kept"]])
    assert len(found) == len(CARS) and (box_iou(found, torch.tensor(CARS)).amax(dim=0) > 0.5).all()


def test_mmdetections_inferencer_gives_the_same(photo):
    config = str(shipped_config(DEFAULT_DETECTOR))
    ours, inferencer = Detector(device="cpu")(photo), DetInferencer(config, default_weights(config), "cpu")
    (theirs,) = inferencer(str(photo))["predictions"]
    np.testing.assert_allclose(theirs["bboxes"][: len(ours)], ours.boxes, atol=0.01)


@pytest.mark.usefixtures("photo")
def test_fine_tuning_keeps_all_but_the_classifiers(weights):
    write_demo_data(Path("data"), train=2, val=1)
    options = {"optim_wrapper.optimizer.lr": 0.0, "min_epoch_images": 0}
    cfg = load_config("faster_rcnn_gbd_dinov2_finetune", options | {"train_cfg.max_epochs": 1}, "data")
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    shipped = read_checkpoint(weights)["state_dict"]
    fresh = [name for name, value in train(cfg).model.named_parameters() if not torch.equal(value, shipped[name])]
    assert [name.split(".")[-2] for name in fresh] == ["fc_cls"] * 4


@pytest.mark.usefixtures("photo")
def test_training_on_a_folder_adds_a_pretrained_fine_stream_to_all_that_it_knows(weights, capsys):
    write_demo_data(Path("data"), train=2, val=1)
    options = {"optim_wrapper.optimizer.lr": 0.0, "train_cfg.max_iters": 1, "train_cfg.all_views_up_to": 0}
    tuned = dict(train(config_for_folder("data", options=options), device="cpu").model.named_parameters())
    known = read_checkpoint(weights)["state_dict"]
    for name, value in safetensors.torch.load_file(backbone_file("resnet18.tv_in1k")).items():
        known[f"backbone.fine.model.{name}"] = value
    fresh = [name for name, value in tuned.items() if name not in known or not torch.equal(value, known[name])]
    assert {name.split(".")[1 if name.startswith("neck") else -2] for name in fresh} == {"laterals", "fuse", "fc_cls"}
    assert tuned["neck.fuse.bn.weight"].max() < 0.5
    assert "missing keys" not in capsys.readouterr().out


def after_a_step(config, options):
    write_demo_data(Path("data"), train=2, val=1)
    cfg = load_config(config, {"train_cfg.max_iters": 1} | options, "data")
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    return train(cfg, device="cpu").model


@pytest.mark.usefixtures("photo")
def test_adapting_it_starts_with_updates_that_change_nothing(capsys):
    model = after_a_step(ADAPTED, {"optim_wrapper.optimizer.lr": 0.0})
    updates = [value for name, value in model.named_parameters() if "update_up" in name]
    assert updates and not any(update.any() for update in updates)
    assert "missing keys" not in capsys.readouterr().out


@pytest.mark.usefixtures("photo")
def test_more_depths_start_with_no_effect_and_the_statistics_stay(weights):
    neck = after_a_step(REFINED, {"optim_wrapper.optimizer.lr": 0.0}).neck.eval()
    maps = torch.randn(4, 1, 384, 6, 8)
    torch.testing.assert_close(neck(maps), Detector(DEFAULT_DETECTOR, weights, "cpu").model.neck(maps[[1, 3]]))


@pytest.mark.usefixtures("photo")
@pytest.mark.parametrize("depths", [(7, 10), (7, 9, 11)])
def test_depths_that_do_not_fit_are_refused(depths):
    with pytest.raises(GBDError, match=r"must be those of mmdet_gbd://\w+, and among the model's \(3, 7, 9, 11\)"):
        after_a_step(REFINED, {"custom_hooks.0.out_indices": depths})


@pytest.mark.usefixtures("photo")
def test_weights_without_a_fine_level_are_not_scored_with_a_random_one(cli, real_data, weights):
    status, _, err = cli("test", ADAPTED, weights, "--data", real_data / "coco")
    assert (status, "does not fit the config's model" in err) == (1, True)


def test_without_a_network_the_message_says_what_to_download(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    status, _, err = cli("detect", "photo.jpg")
    assert status == 1
    assert f"timm/{BACKBONE}/resolve/" in err
    assert f"/model.safetensors and save it here as {placed_backbone(BACKBONE)}" in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--config", "faster_rcnn_gbd_r18_voc07"], "name its checkpoint"),
        (["--weights", f"mmdet_gbd://{DEFAULT_DETECTOR}"], f"{DEFAULT_DETECTOR}: name the config"),
        (["--config", DEFAULT_DETECTOR, "--weights", "mmdet_gbd://yolo"], "no such weights ship"),
    ],
)
def test_the_shipped_weights_stand_in_for_no_others(cli, options, message):
    status, _, err = cli("detect", "photo.jpg", *options)
    assert (status, message in err) == (1, True)
