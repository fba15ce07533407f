import json
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import cv2
import numpy as np
import pytest
import safetensors
import torch

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.apis.explain import explain
from mmdet_gbd.apis.inference import Detector
from mmdet_gbd.apis.runs import evaluate, train
from mmdet_gbd.datasets.fitted import settings_of
from mmdet_gbd.engine import tiled_training
from tests.tiny_models import photo, tiny  # noqa: F401

CONFIG = """
_base_ = 'mmdet_gbd::faster_rcnn_gbd_r18_voc07.py'
model = dict(
    backbone=dict(_delete_=True, type='ResNet', depth=18, base_channels=4, stem_channels=4, out_indices=(2, 3)),
    neck=dict(in_channels=[16, 32]),
    rpn_head=dict(anchor_generator=dict(base_sizes=[64, 128])),
    train_cfg=dict(rcnn=dict(sampler=dict(num=4))),
    test_cfg=dict(rpn=dict(max_per_img=12), rcnn=dict(max_per_img=1, score_thr=0.0)),
)
train_dataloader, test_dataloader = _base_.train_dataloader, _base_.test_dataloader
train_dataloader.dataset.pipeline[2].scale = test_dataloader.dataset.pipeline[1].scale = (128, 96)
val_dataloader = test_dataloader
val_evaluator = test_evaluator = dict(_delete_=True, type='CocoMetric')
train_cfg = dict(max_epochs=1)
param_scheduler = []
min_epoch_images = 4
"""


def write_folder(root, side):
    for seed, split in enumerate(("train", "val")):
        (root / split).mkdir(parents=True)
        cv2.imwrite(str(root / split / "a.png"), photo(130, 240, seed))
        boxes = [{"id": x, "image_id": 1, "category_id": 1, "bbox": [x, 20, side, side]} for x in (10, 50, 150)]
        content = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "cell"}]}
        (root / f"{split}.json").write_text(json.dumps({**content, "annotations": boxes}))
    return root


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("tiled")
    config, data = root / "small.py", write_folder(root / "data", 32)
    config.write_text(CONFIG)
    cfg = load_config(config, {"fit_to_data.max_zoom": 1, "work_dir": str(root / "work")}, data)
    with mock.patch.object(tiled_training, "read_image", wraps=tiled_training.read_image) as decoding:
        runner = train(cfg, device="cpu")
    weights = str(root / "work/epoch_1.pth")
    return SimpleNamespace(config=config, data=data, runner=runner, weights=weights, decodings=decoding.call_count)


def test_training_runs_on_tiles_from_one_decoding_and_records_its_settings(run):
    fitted = torch.load(run.weights, weights_only=False)["meta"]["fitted"]
    assert fitted == {
        "picture_side": 128,
        "anchor_sizes": fitted["anchor_sizes"],
        "proposals": 12,
        "detections": 50,
        "tile": 96,
    }
    assert run.runner.model.rpn_head.prior_generator.base_sizes == fitted["anchor_sizes"] != [64, 128]
    assert run.runner.model.roi_head.test_cfg.max_per_img == 50
    tiles = run.runner.train_dataloader.dataset
    assert (tiles.times, len(tiles), run.decodings) == (1, 7, 1)
    (x1, y1, x2, y2, _), loaded = tiles.get_data_info(4)["tile"], tiles[4]
    pixels = loaded["inputs"].permute(1, 2, 0).numpy()
    np.testing.assert_array_equal(pixels[:, :: -1 if loaded["data_samples"].flip else 1], photo(130, 240)[y1:y2, x1:x2])
    assert run.runner.val_evaluator.metrics[0].every_detection
    assert settings_of(load_config(Path(run.weights).with_name("small.py")))._asdict() == fitted


def test_testing_on_another_folder_gives_what_detect_gives(run, tmp_path):
    other, out = write_folder(tmp_path / "other", 80), tmp_path / "out.pkl"
    cfg = load_config(run.config, {"fit_to_data": True, "work_dir": str(tmp_path)}, other)
    assert "coco/bbox_mAP" in evaluate(cfg, run.weights, out=str(out), device="cpu")
    (sample,) = np.load(out, allow_pickle=True)
    detector = Detector(run.config, run.weights, "cpu")
    found = detector(other / "val/a.png", 0)
    assert (detector.tile, len(found) > 1) == (96, True)
    np.testing.assert_allclose(sample["pred_instances"]["bboxes"], found.boxes, atol=1e-3)
    analysis = json.loads((tmp_path / "report.json").read_text())["analysis"]
    assert (analysis["detections"], analysis["overall"]["objects"]) == (len(found), 3)
    with pytest.raises(GBDError, match="runs in tiles of 96"):
        explain(detector, other / "val/a.png")
    with pytest.raises(GBDError, match="--tta does not work in tiles"):
        evaluate(cfg, run.weights, tta=True, device="cpu")


def test_without_tiles_the_picture_size_grows_and_is_remembered(run, tmp_path):
    runner = train(load_config(run.config, {"fit_to_data.tile": 0, "work_dir": str(tmp_path)}, run.data), device="cpu")
    for loader in (runner.train_dataloader, runner.val_dataloader):
        assert loader.dataset[0]["inputs"].shape == (3, 104, 192)
    detector = Detector(run.config, tmp_path / "epoch_1.pth", "cpu")
    assert (detector.tile, detector.network.prepare(photo(130, 240), None)[1].img_shape) == (0, (104, 192))


def test_resuming_takes_the_checkpoints_settings(run, tmp_path):
    options = {"work_dir": str(tmp_path), "train_cfg.max_epochs": 2, "train_cfg.val_begin": 9}
    runner = train(load_config(run.config, options, run.data), resume=run.weights, device="cpu")
    assert (runner.cfg.fitted, runner.iter) == (run.runner.cfg.fitted, 2 * run.runner.iter)


def test_published_weights_remember_in_a_format_of_their_own_and_so_does_an_export(run, cli, tmp_path):
    out = tmp_path / "shared.safetensors"
    assert cli("publish", run.config, run.weights, "--out", out)[0] == 0
    with safetensors.safe_open(out, "pt") as file:
        assert json.loads(file.metadata()["mmdet_gbd"])["format"] == 2
    assert Detector(run.config, out, "cpu").model.cfg.fitted == run.runner.cfg.fitted
    pytest.importorskip("onnxruntime")
    export = "export", "--config", run.config, "--weights", out, "--out", tmp_path / "a.onnx"
    status, _, error = cli(*export, "--given-boxes")
    assert status == 1
    assert "runs in tiles of 96" in error
    assert cli(*export)[0] == 0
    assert Detector(weights=tmp_path / "a.onnx").tile == 96


@pytest.mark.parametrize("name", ["fast", "mask"])
def test_detect_tiles_with_any_model(tiny, cli, name):  # noqa: F811
    assert cli("detect", "photo.png", *tiny(name).options, "--tile", 48, "--score-thr", 0, "--out-dir", "out")[0] == 0
    boxes = np.array([entry["bbox"] for entry in json.loads(Path("out/predictions.json").read_text())])
    assert (boxes[:, :2] + boxes[:, 2:] <= (80.01, 48.01)).all()
    assert Path("out/photo.detected.jpg").is_file()


def test_the_tile_option(tiny):  # noqa: F811
    model = tiny("faster")
    tiled = model.build(tile=True)
    assert (model.detector.tile, tiled.tile) == (0, 96)
    np.testing.assert_array_equal(tiled("photo.png", 0).boxes, model.detector("photo.png", 0).boxes)
    with pytest.raises(GBDError, match="got 5"):
        model.build(tile=5)
