"""The files that release 0.2.0 wrote. `release_0_2_0/make.py` says how."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from mmdet_gbd.apis.inference import Detector
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.models.low_rank import LowRankLinear


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("release_0_2_0"), tmp_path / "copy"))


@pytest.mark.parametrize(
    ("name", "options"),
    # The checkpoints name the store themselves, in the text of their config.
    [("training.pth", {}), ("svd.pth", {}), ("published.safetensors", {"proposals.store": "proposals.gbdp"})],
)
def test_the_detections_are_the_same(name, options):
    expected = json.loads(Path("detections.json").read_text())[name]
    detector = Detector("config.py", name, "cpu", options=options)
    found = detector("pictures/train/0001.png", score_thr=0)
    assert found.names == expected["names"]
    np.testing.assert_allclose(found.scores, expected["scores"], atol=1e-5)
    np.testing.assert_allclose(found.boxes, expected["boxes"], atol=1e-3)
    assert any(isinstance(module, LowRankLinear) for module in detector.model.modules()) == (name == "svd.pth")


def test_training_resumes(cli):
    options = "--cfg-options", "proposals.store=proposals.gbdp", "train_cfg.max_epochs=11"
    status, _, err = cli("train", "config.py", "--resume", "training.pth", "--work-dir", "run", *options)
    assert status == 0, err
    resumed = read_checkpoint("run/epoch_11.pth")
    assert resumed["meta"]["iter"] == 11
    assert {int(state["step"]) for state in resumed["optimizer"]["state"].values()} == {11}
    assert resumed["optimizer"]["param_groups"][0]["lr"] == pytest.approx(0.001)
