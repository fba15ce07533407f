"""`train --data --masks`, from small model files in the place of the shipped detector."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from mmdet_gbd.apis.inference import Detector
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.cli import main
from tests.cli.test_finetune import QUICK, write_start
from tests.cli.test_tiles import write_folder

SHORT = (*QUICK, "train_cfg.max_iters=2", "train_cfg.validations=1")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("masks")
    boxes, data = write_folder(root / "boxes", 60), write_folder(root / "cells", 60)
    for path in data.glob("*.json"):
        content = json.loads(path.read_text())
        for one in content["annotations"][:2]:
            x, y, side, _ = one["bbox"]
            one["segmentation"] = [[x, y, x + side, y, x, y + side]]
        path.write_text(json.dumps(content))
    start, work = write_start(root / "start.safetensors"), root / "work"
    command = ["train", str(start), "--data", str(data), "--masks", *SHORT]
    assert main([*command, "--work-dir", str(work), "--traceback"]) == 0
    return SimpleNamespace(data=data, boxes=boxes, work=work, best=work / "best.safetensors", command=command)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(folder):
    return json.loads(Path(folder, "report.json").read_bytes())


def mask_weights(path):
    return {key: value for key, value in read_checkpoint(path)["state_dict"].items() if "mask_head" in key}


def test_the_file_alone_gives_masks_and_the_scores_of_its_validation(run, cli):
    found = Detector(run.best, device="cpu")(run.data / "val/a.png", 0)
    assert np.shape(found.masks) == (len(found), 130, 240)
    assert cli("test", run.best, "--data", run.data)[0] == 0
    trained, tested = report(run.work), report("work_dirs/cells_test")
    assert next(iter(tested["metrics"])) == "coco/segm_mAP"
    assert "loss_mask" in trained["losses"]
    assert tested["analysis"]["masks"] == trained["analysis"]["masks"]
    assert (tested["analysis"]["masks"]["overall"]["objects"], tested["analysis"]["masks"]["only_boxes"]) == (2, 1)
    assert all(
        part in (run.work / "report.html").read_text() for part in ("Mask AP", "Box AP50", '<section id="masks">')
    )


def test_a_folder_of_boxes_scores_boxes_and_trains_a_model_of_boxes(run, cli):
    status, out, _ = cli("test", run.best, "--data", run.boxes)
    assert (status, "Masks are not scored" in out, "segm_mAP" in out, "bbox_mAP" in out) == (0, True, False, True)
    status, out, err = cli("train", run.best, "--data", run.boxes, *SHORT)
    assert (status, "goes without the masks" in err, "mask_head" in out) == (0, True, False)
    assert Detector("work_dirs/boxes/best.safetensors", device="cpu")(run.data / "val/a.png", 0).masks is None


def test_tuning_further_starts_from_the_mask_head(run, cli):
    status, out, _ = cli("train", run.best, "--data", run.data, *SHORT, "optim_wrapper.optimizer.lr=0")
    assert (status, "on val, mask AP" in out) == (0, True)
    before, after = mask_weights(run.best), mask_weights("work_dirs/cells/best.safetensors")
    assert after["roi_head.mask_head.conv_logits.weight"].equal(before["roi_head.mask_head.conv_logits.weight"])


def test_the_mask_head_learns_at_a_rate_of_its_own(run):
    rest, masks = read_checkpoint(run.work / "iter_2.pth")["optimizer"]["param_groups"]
    assert masks["lr"] == pytest.approx(5 * rest["lr"])
    assert len(masks["params"]) == sum(key.endswith(("weight", "bias")) for key in mask_weights(run.best))


def test_resuming_needs_the_flag_again(run, cli):
    shutil.copytree(run.work, "work")
    again = ("--work-dir", "work", "--resume")
    status, _, err = cli(*(word for word in run.command if word != "--masks"), *again)
    assert (status, "--masks" in err.splitlines()[-1]) == (1, True)
    assert cli(*run.command, *again)[0] == 0


def test_masks_are_trained_and_scored_in_tiles(run, cli):
    options = [word.replace("fit_to_data=False", "fit_to_data.tile=96") for word in run.command]
    status, out, _ = cli(*options)
    assert (status, "tiles" in out, "mask_head" in out) == (0, True, False)
    assert cli("test", "work_dirs/cells/best.safetensors", "--data", run.data, "--out", "found.pkl")[0] == 0
    (sample,) = np.load("found.pkl", allow_pickle=True)
    assert {tuple(mask["size"]) for mask in sample["pred_instances"]["run_lengths"]} == {(130, 240)}
    tested = report("work_dirs/cells_test")
    assert ("coco/segm_mAP" in tested["metrics"], tested["analysis"]["masks"]["overall"]["objects"]) == (True, 2)
