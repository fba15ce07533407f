"""What importing us does to everybody else's use of MMEngine, MMCV and MMDetection."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from mmdet.datasets.transforms import Pad, Resize
from mmdet.models import FasterRCNN
from mmdet.registry import TRANSFORMS
from mmengine.config import Config
from mmengine.runner import CheckpointLoader
from torch import nn

import mmdet_gbd
from tests.compat import import_effects


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("effects")
    command = [sys.executable, "-m", import_effects.__name__, str(folder)]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize("after", ["register_all", "every module"])
def test_at_most_four_replacements_and_all_in_compat(report, after):
    compat = Path(mmdet_gbd.__file__).resolve().parent / "compat"
    assert {name: file for name, file in report[after].items() if Path(file).resolve().parent != compat} == {}
    assert len(report[after]) <= 4, report[after]


def test_the_search_finds_every_kind_of_patch(monkeypatch):
    before = import_effects.namespaces()
    disguised = functools.wraps(Pad.transform)(lambda self, results: results)
    monkeypatch.setattr(Pad, "transform", disguised)
    monkeypatch.setattr(Resize, "__call__", staticmethod(disguised))  # inherited until now
    monkeypatch.setattr("mmdet.utils.get_test_pipeline_cfg", disguised)
    monkeypatch.setitem(CheckpointLoader._schemes, "", disguised)
    monkeypatch.setitem(TRANSFORMS.module_dict, "Expand", disguised)
    assert list(import_effects.replacements(before, import_effects.namespaces()).values()) == [__file__] * 5


def test_stock_pipelines_and_proposal_files_give_what_they_did(report):
    assert report["results after"] == report["results before"]
    assert report["results after"]["proposal_file"]["data_samples"]["proposals"]["scores"] == [0.25, 0.75]


def test_a_stock_detectors_cfg_acts_as_a_plain_attribute():
    model = FasterRCNN.__new__(FasterRCNN)
    nn.Module.__init__(model)
    dataset = dict(type="CocoDataset", proposal_file="a.pkl", pipeline=[dict(type="Expand"), dict(type="Mosaic")])
    content = dict(proposals="their own entry", test_dataloader=dict(dataset=dataset))
    assert not hasattr(model, "cfg")
    model.cfg = cfg = Config(content)
    assert model.cfg is cfg and type(cfg) is Config and cfg.to_dict() == content
    del model.cfg
    assert not hasattr(model, "cfg")
