"""`train --data` without a config, from a small model file in the place of the shipped detector."""

import contextlib
import io
import json
import pickle
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.registry import init_default_scope

from mmdet_gbd.apis.config import config_and_weights, finetune_config, load_config
from mmdet_gbd.apis.inference import Detector
from mmdet_gbd.apis.runs import evaluate, train
from mmdet_gbd.checkpoints.architecture import architecture_of
from mmdet_gbd.checkpoints.published import to_bytes
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.cli import main
from mmdet_gbd.engine.finetuning import loop
from mmdet_gbd.evaluation import GBDCocoMetric
from mmdet_gbd.models import TwoResolutionPyramid
from tests.cli.test_tiles import write_folder

SMALL = {
    "model.backbone": {"_delete_": True, "type": "TimmBackbone", "model_name": "resnet18", "out_indices": (1, 2, 3)},
    "model.backbone.frozen": True,
    "model.neck.in_channels": [256],
    "model.train_cfg.rcnn.sampler.num": 4,
    "model.test_cfg.rpn.max_per_img": 12,
    "model.test_cfg.rcnn": {"screen_thr": 0.0, "score_thr": 0.0},
    "model.roi_head.bbox_head.tail.widths": (8,),
    "model.roi_head.bbox_head.num_classes": 2,
    "train_dataloader.dataset.pipeline.2.transforms": [[{"type": "Resize", "scale": (side, 96)}] for side in (128, 96)],
    "test_dataloader.dataset.pipeline.1.scale": (128, 96),
}
QUICK = ("--device", "cpu", "--cfg-options", "fit_to_data=False", "train_dataloader.batch_size=1")


def scoring(*scores):
    """Stands in for the metric, since so few steps learn nothing."""
    remaining = iter(scores)
    return lambda self, results: {"bbox_mAP": next(remaining)}


def write_start(path):
    cfg = load_config(finetune_config(), SMALL)
    torch.manual_seed(0)
    init_default_scope("mmdet")
    weights = MODELS.build(cfg.model).state_dict()
    path.write_bytes(to_bytes(weights, ["dust", "Cell"], architecture=architecture_of(cfg), score_thr=0.125))
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("finetune")
    data, start, work = write_folder(root / "cells", 60), write_start(root / "start.safetensors"), root / "work"
    options = ["train_cfg.max_iters=3", "train_cfg.validations=3"]
    command = ["train", "--data", str(data), "--weights", str(start), "--work-dir", str(work), *QUICK, *options]
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as out:
        patch.setattr("mmdet_gbd.evaluation.GBDCocoMetric.compute_metrics", scoring(0.1, 0.3, 0.2))
        assert main([*command, "--traceback"]) == 0
    best = work / "best.safetensors"
    return SimpleNamespace(data=data, start=start, work=work, best=best, out=out.getvalue(), command=command)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_terminal_gets_each_validation_and_the_file_gets_the_rest(run):
    assert [line for line in run.out.splitlines() if line.startswith("Step")] == [
        "Step 1: on val, AP 10.0 (the best so far)",
        "Step 2: on val, AP 30.0 (the best so far)",
        "Step 3: on val, AP 20.0",
    ]
    assert "| cell " in run.out
    assert "carried over by name (cell)" in run.out
    assert len(run.out.splitlines()) < 25
    assert "System environment" in next(run.work.glob("*/*.log")).read_text()


def test_the_best_step_is_kept_exactly(run):
    best = read_checkpoint(run.best)
    second, last = (read_checkpoint(run.work / f"iter_{step}.pth")["state_dict"] for step in (2, 3))
    described = json.loads((run.work / "report.json").read_bytes())["described"]
    assert (best["meta"]["val_score"], described["step"]) == (0.3, 2)
    assert best["meta"].get("score_thr") == described["threshold"]
    torch.testing.assert_close(best["state_dict"], dict(second), rtol=0, atol=0)
    assert not all(torch.equal(value, last[key]) for key, value in second.items())


def test_every_command_takes_the_file_alone(run, cli, monkeypatch):
    monkeypatch.setenv("GBD_CACHE", "empty")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    shutil.copy(run.best, "mine.safetensors")
    picture, model = run.data / "val/a.png", ("--weights", "mine.safetensors")
    assert Detector("mine.safetensors", device="cpu").classes == ("cell",)
    assert cli("detect", picture, *model, "--score-thr", "0")[0] == 0
    assert {entry["label"] for entry in json.loads(Path("detections/1/predictions.json").read_bytes())} == {"cell"}
    assert cli("explain", picture, *model)[0] == 0
    status, out, _ = cli("test", *model, "--data", run.data)
    assert (status, "coco/bbox_mAP_50" in out, Path("work_dirs/cells_test/report.html").is_file()) == (0, True, True)


def test_the_manuals_commands(run, cli, monkeypatch):
    monkeypatch.setattr("mmdet_gbd.apis.finetune.finetune_config", lambda weights: finetune_config(run.start))
    shutil.copytree(run.data, "my_data")
    shutil.copy(run.data / "val/a.png", "photo.jpg")
    page = (Path(__file__).parents[2] / "docs/own-data.md").read_text()
    train, *others = re.findall(r"^mmdet-gbd (train --data.*|.*best.safetensors.*)", page, re.MULTILINE)
    runs = [cli(*train.split(), *QUICK, "train_cfg.max_iters=1"), *(cli(*line.split()) for line in others)]
    assert [status for status, _, _ in runs] == [0, 0, 0]


def test_detection_takes_the_files_threshold(run):
    detector, picture = Detector(weights=run.start, device="cpu"), run.data / "val/a.png"
    assert detector.score_thr == 0.125
    detector.score_thr = float(detector(picture, 0).scores[2])
    assert len(detector(picture)) == 3


def test_a_resumed_run_keeps_a_better_file(run, cli, monkeypatch):
    shutil.copytree(run.work, "work")
    monkeypatch.setattr("mmdet_gbd.evaluation.GBDCocoMetric.compute_metrics", scoring(0.25, 0.2))
    status, out, _ = cli(*run.command, "--work-dir", "work", "--resume", "work/iter_2.pth")
    assert (status, "Step 1" in out, "Step 3" in out) == (0, False, True)
    assert Path("work/best.safetensors").read_bytes() == run.best.read_bytes()
    resumed, whole = (read_checkpoint(Path(folder, "iter_3.pth"))["optimizer"] for folder in ("work", run.work))
    assert resumed["param_groups"][0]["lr"] == whole["param_groups"][0]["lr"]


def test_tuning_further_in_the_same_folder_keeps_the_earlier_model(run, cli):
    shutil.copytree(run.work, "work_dirs/cells")
    best = Path("work_dirs/cells/best.safetensors")
    assert cli("train", best, "--data", run.data, *QUICK, "train_cfg.max_iters=1")[0] == 0
    assert Path("work_dirs/cells/earlier-1/best.safetensors").read_bytes() == run.best.read_bytes() != best.read_bytes()


def test_heads_are_compared_from_scratch_on_the_rest_of_a_tuned_model(run, monkeypatch):
    options = {"load_from": str(run.best), "optim_wrapper.optimizer.lr": 0.0, "train_cfg.max_epochs": 2}
    options |= {"min_epoch_images": 0, "fit_to_data": False, "train_dataloader.dataset.pipeline.2.scale": (128, 96)}
    small = {key: value for key, value in SMALL.items() if not key.endswith(("transforms", "num_classes"))}
    cfg = load_config("fine_gbd", small | options, run.data)
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    passes, forward = [], TwoResolutionPyramid.forward
    monkeypatch.setattr(TwoResolutionPyramid, "forward", lambda *args: passes.append(1) or forward(*args))
    trained, start = train(cfg, device="cpu").model.state_dict(), read_checkpoint(run.best)["state_dict"]
    changed = {key for key, value in trained.items() if not torch.equal(value, start[key])}
    assert "roi_head.bbox_head.tail.fcs.0.weight" in changed
    assert all(key.startswith("roi_head.bbox_head.") for key in changed)
    assert len(passes) == 1  # The second epoch reads the cache.


def with_a_second_picture(folder, split):
    data = Path(shutil.copytree(folder, "more"))
    labels = json.loads((data / f"{split}.json").read_text())
    shutil.copy(data / split / "a.png", data / split / "b.png")
    labels["images"].append({"id": 2, "file_name": "b.png"})
    labels["annotations"].append({**labels["annotations"][0], "id": 1, "image_id": 2})
    (data / f"{split}.json").write_text(json.dumps(labels))
    return data


def test_a_large_val_split_is_sampled(run, cli, monkeypatch):
    scored = []
    monkeypatch.setattr(GBDCocoMetric, "compute_metrics", lambda _, all: scored.append(len(all)) or {"bbox_mAP": 0.1})
    options = "train_cfg.max_iters=1", "train_cfg.max_val_pictures=1"
    status, out, _ = cli("train", run.start, "--data", with_a_second_picture(run.data, "val"), *QUICK, *options)
    assert (status, "a random 1 of its 2 pictures" in out, scored) == (0, True, [1])
    assert "a random 1 of the 2 val pictures" in Path("work_dirs/more/report.html").read_text()


@pytest.mark.parametrize(("enough", "validations"), [(1, 2), (2, 1)])
def test_a_tiny_val_split_does_not_choose_the_model(run, cli, monkeypatch, enough, validations):
    monkeypatch.setattr(loop, "_ENOUGH_TO_CHOOSE", enough)
    status, out, _ = cli("train", run.start, "--data", run.data, *QUICK, "train_cfg.max_iters=2")
    assert (status, out.count(": on val, ")) == (0, validations)


def test_a_budget_that_is_too_short_takes_a_sample_and_says_so(run, cli):
    data = with_a_second_picture(run.data, "train")
    status, out, _ = cli("train", run.start, "--data", data, "--minutes", "1e-9", *QUICK)
    assert (status, "There is time for 1 of 2 train pictures" in out) == (0, True)
    assert f"Step {loop._STEPS_BEFORE_ESTIMATES + 1}: on val" in out
    assert Path("work_dirs/more/best.safetensors").is_file()


@pytest.mark.parametrize(("limit", "views"), [(1, 2), (0, 1)])
def test_a_large_folder_is_read_in_one_view(run, cli, monkeypatch, limit, views):
    monkeypatch.setenv("GBD_CACHE", "cache")
    options = f"train_cfg.all_views_up_to={limit}", "train_cfg.max_iters=4", "train_cfg.validations=1"
    assert cli("train", run.start, "--data", run.data, *QUICK, *options)[0] == 0
    assert len(list(Path("cache/features").iterdir())) == views + 1  # and the val picture


def test_a_model_is_scored_on_the_classes_that_it_shares_with_a_folder(run):
    cfg = load_config(finetune_config(run.start), data=run.data)
    evaluate(cfg, str(run.start), out="found.pkl", device="cpu")
    (scored,) = pickle.loads(Path("found.pkl").read_bytes())
    found = Detector(run.start, device="cpu")(run.data / "val/a.png", 0)
    assert set(found.names) == {"dust", "Cell"}
    assert scored["pred_instances"]["labels"].unique().tolist() == [0]
    assert scored["pred_instances"]["scores"].tolist() == pytest.approx(found.scores[found.labels == 1].tolist())


def test_the_shipped_detector_is_scored_as_model_files_are(run):
    configs = [config_and_weights(None, weights)[0] for weights in (None, run.start, "model.onnx")]
    shipped, *files = (load_config(config, data=run.data).test_evaluator for config in configs)
    assert files == [shipped, shipped]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["train"], "Name a folder"),
        (["test", "best.safetensors"], "Name a folder"),
        (["check"], "Name a folder"),
        (["train", "--data", "x", "--minutes", "0"], "--minutes 0.0: expected a number above 0"),
        (["train", "faster_rcnn_r18_voc07", "--minutes", "5"], "a config sets its own start and length"),
        (["train", "faster_rcnn_r18_voc07", "--masks"], "a config sets its own heads"),
        (["train", "--data", "x", "--weights", "gone.safetensors"], "gone.safetensors: no such checkpoint"),
    ],
)
def test_mistakes_get_one_line(cli, command, message):
    status, _, err = cli(*command)
    assert (status, message in err, err.count("\n")) == (1, True, 1)
