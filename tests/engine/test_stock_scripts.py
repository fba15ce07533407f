"""The `tools/train.py` and `tools/test.py` that ship inside MMDetection give the same run as our commands."""

import json
import os
import pickle
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import mmdet
import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner

from mmdet_gbd import GBDError, config_path
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.cli import main
from mmdet_gbd.datasets.demo import write_demo_data
from mmdet_gbd.proposals import write_store

TOOLS = Path(mmdet.__file__).parent / ".mim/tools"
DATA = Path("work_dirs/demo/data")
CONFIG = f"""
_base_ = {config_path("demo/fast_rcnn_gbd.py")!r}
proposals = dict(store='boxes.gbdp')
model = dict(
    backbone=dict(channels=(8, 8, 8, 8)),
    roi_head=dict(
        bbox_roi_extractor=dict(roi_layer=dict(output_size=3)),
        bbox_head=dict(roi_feat_size=3, block=dict(inner_channels=4))),
    test_cfg=dict(rcnn=dict(score_thr=0.0, screen_thr=0.0)))
train_cfg = dict(max_epochs=1)
param_scheduler = []
"""
WEIGHTS = "ours/epoch_1.pth"


def ours(*arguments):
    assert main([*map(str, arguments), "--traceback"]) == 0


def stock(command, *arguments):
    script = str(TOOLS / f"{command}.py")
    with mock.patch.object(sys, "argv", [script, *map(str, arguments)]), mock.patch.dict(os.environ):
        runpy.run_path(script, run_name="__main__")


@pytest.fixture(scope="module", autouse=True)
def _trained_by_our_command(tmp_path_factory):
    """The current folder has the data, a store of three boxes an image, `tiny.py`, and its run in `ours`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("stock"))
        write_demo_data(DATA, train=8, val=2)
        boxes = {}
        for split in ("train", "val"):
            coco = json.loads((DATA / f"{split}.json").read_text())
            for image, annotation in zip(coco["images"], coco["annotations"], strict=True):
                box = np.cumsum(np.reshape(annotation["bbox"], (2, 2)), 0).ravel()
                boxes[DATA / split / image["file_name"]] = [box + 1, [0, 90, 30, 120], [100, 0, 120, 20]]
        write_store("boxes.gbdp", boxes)
        Path("tiny.py").write_text(CONFIG)
        ours("train", "tiny.py", "--work-dir", "ours")
        yield


def assert_same_weights(one, other):
    one, other = (dict(read_checkpoint(path)["state_dict"]) for path in (one, other))
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def train_with_both(folder, *flags, checkpoint="epoch_1.pth"):
    for run in (ours, stock):
        run("train", "tiny.py", "--work-dir", folder / run.__name__, *flags)
    assert_same_weights(folder / "ours" / checkpoint, folder / "stock" / checkpoint)
    return read_checkpoint(folder / "stock" / checkpoint)


def score_with_both(folder, *flags, config="tiny.py"):
    """Asserts that the scores and the detections are the same, and returns them."""
    results = []
    for run in (ours, stock):
        work, out = folder / run.__name__, folder / f"{run.__name__}.pkl"
        run("test", config, WEIGHTS, "--work-dir", work, "--out", out, *flags)
        scores = json.loads(next(work.glob("*/*.json")).read_text())
        assert scores["images_per_second"] > 0
        found = [image["pred_instances"] for image in pickle.loads(out.read_bytes())]
        results.append(({name: score for name, score in scores.items() if name.startswith("coco/")}, found))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    return results[1]


def test_a_cold_process_trains_the_same_weights_from_the_store(tmp_path):
    command = [sys.executable, TOOLS / "train.py", "tiny.py", "--work-dir", tmp_path]
    env = {**os.environ, "OMP_NUM_THREADS": str(torch.get_num_threads())}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-3000:]
    assert "Training on" in result.stdout.partition("System environment")[0]
    assert_same_weights(tmp_path / "epoch_1.pth", WEIGHTS)
    assert read_checkpoint(tmp_path / "epoch_1.pth")["meta"]["proposals"] == {"store": "boxes.gbdp"}


def test_the_scores_are_the_same_and_come_from_the_store(tmp_path):
    (tmp_path / "stock.pkl").write_text("mine")
    scores, found = score_with_both(tmp_path, "--show-dir", "shown")
    assert scores["coco/bbox_mAP_50"] > 0
    assert [len(image["scores"]) for image in found] == [3 * 2] * 2  # each box, for each class
    assert (tmp_path / "stock.earlier-1.pkl").read_text() == "mine"
    drawn = [[path.read_bytes() for path in sorted(tmp_path.glob(f"{name}/*/shown/*"))] for name in ("ours", "stock")]
    assert len(drawn[0]) == 2 and drawn[0] == drawn[1]


def test_amp_and_auto_scale_lr(tmp_path):
    flags = "--amp", "--auto-scale-lr", "--cfg-options", "train_dataloader.batch_size=8"
    assert train_with_both(tmp_path, *flags)["optimizer"]["param_groups"][0]["lr"] == pytest.approx(4e-3)


def test_resume_passes_over_a_damaged_checkpoint(tmp_path):
    for name in ("ours", "stock"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "epoch_1.pth").write_bytes(Path(WEIGHTS).read_bytes())
        (tmp_path / name / "epoch_2.pth").write_bytes(Path(WEIGHTS).read_bytes()[:9999])
    flags = "--resume", "--cfg-options", "train_cfg.max_epochs=2"
    assert train_with_both(tmp_path, *flags, checkpoint="epoch_2.pth")["meta"]["iter"] == 4
    assert (tmp_path / "stock/epoch_1.pth").read_bytes() == Path(WEIGHTS).read_bytes()


def test_resume_with_nothing_to_resume_starts_from_the_configs_weights(tmp_path):
    Path("tuned.py").write_text(f"{CONFIG}load_from = {WEIGHTS!r}\noptim_wrapper = dict(optimizer=dict(lr=0.0))")
    stock("train", "tuned.py", "--work-dir", tmp_path, "--resume")
    trained, start = (read_checkpoint(path)["state_dict"] for path in (tmp_path / "epoch_1.pth", WEIGHTS))
    assert torch.equal(trained["roi_head.bbox_head.fc_cls.weight"], start["roi_head.bbox_head.fc_cls.weight"])


@pytest.mark.filterwarnings("ignore:Cannot find")
@pytest.mark.parametrize(
    "own",
    [
        "",
        "tta_model = dict(type='DetTTAModel', tta_cfg=dict(nms=dict(type='nms', iou_threshold=0.5), max_per_img=100))",
    ],
    ids=["ours", "the config's own merging"],
)
def test_tta(own, tmp_path):
    Path("views.py").write_text(f"{CONFIG}tta = dict(scales=(1, 0.5))\n{own}")
    _, found = score_with_both(tmp_path, "--tta", config="views.py")
    assert [len(image["scores"]) for image in found] == [3 * 2] * 2  # Every view's boxes fall on the same three.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train tiny.py --cfg-options model.roi_head.bbox_head.num_classes=3", "but the data has 2 classes"),
        ("train tiny.py --cfg-options proposals.store=gone.gbdp", "gone.gbdp"),
        (f"test tiny.py {WEIGHTS} --cfg-options test_dataloader.dataset.ann_file=gone.json", "gone.json: not found"),
        (f"test tiny.py {WEIGHTS} --cfg-options model.roi_head.bbox_head.block.num_blocks=2", "does not fit"),
        ("train tiny.py --launcher slurm --cfg-options device=cpu", "--launcher slurm needs GPUs"),
    ],
)
def test_mistakes_are_stopped(arguments, message, tmp_path):
    with pytest.raises(GBDError, match=message):
        stock(*arguments.split(), "--work-dir", tmp_path)
    assert not list(tmp_path.glob("*.pth"))


def test_mmengines_own_runner_still_trains_our_config(tmp_path):
    cfg = Config.fromfile("ours/tiny.py")
    cfg.merge_from_dict({"work_dir": str(tmp_path), "experiment_name": "plain", "visualizer.name": "plain"})
    runner = Runner.from_cfg(cfg)
    assert type(runner) is Runner
    runner.train()
    assert_same_weights(tmp_path / "epoch_1.pth", WEIGHTS)
