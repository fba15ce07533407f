import io
import json
import re
import shlex
from pathlib import Path

import pytest

from mmdet_gbd.cli import main

PAGE = (Path(__file__).parents[2] / "docs" / "own-data.md").read_text()


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "print('a config may print')\n"
        "model = dict(bbox_head=dict(num_classes=80))\n"
        f"train_dataloader = dict(dataset=dict(type='GBDCocoDataset', ann_file={str(tmp_path / 'a.json')!r}))\n"
    )
    return path


def test_json_is_all_that_standard_output_holds(cli, config, real_data):
    status, out, err = cli("check", config, "--data", real_data / "BCCD", "--json")
    report = json.loads(out)
    assert status == 0 and report["classes"] == ["Platelets", "RBC", "WBC"]
    assert (report["splits"]["train"]["images"], report["splits"]["train"]["boxes"]) == (205, 2804)
    assert "train: 205 images, from ImageSets/Main/train.txt" in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "a.json: not found"),
        (["--data", "no/such/folder"], "no such folder"),
        (["--cfg-options", "model.bbox_head.num_classes=3"], "num_classes is 3, but no dataset has `metainfo.classes`"),
    ],
)
def test_a_mistake_is_one_message(cli, config, arguments, cause):
    status, out, err = cli("check", config, *arguments)
    assert (status, out) == (1, "")
    assert err.count("error: ") == 1 and cause in err.splitlines()[-1]


def test_the_manuals_commands(cli, real_data, tmp_path, monkeypatch):
    (tmp_path / "my_data").symlink_to(real_data / "BCCD")
    monkeypatch.chdir(tmp_path)
    runs = [cli(*shlex.split(line)) for line in re.findall(r"^mmdet-gbd (check .*)", PAGE, re.MULTILINE)]
    assert [status for status, _, _ in runs] == [0, 0, 0]
    assert f"```text\n{runs[0][1]}```" in PAGE
    assert "repeated 5 times" in runs[2][2]


def test_the_manuals_train_test_and_detect(cli, real_data, tmp_path, monkeypatch):
    (tmp_path / "my_data").symlink_to(real_data / "BCCD")
    monkeypatch.chdir(tmp_path)
    short = ["--cfg-options", "model.backbone.init_cfg=None", "min_epoch_images=0", "model.test_cfg.rpn.max_per_img=9"]
    short += [f"{split}_dataloader.dataset.indices=1" for split in ("train", "val", "test")]
    short += ["model.backbone.channels=8,8,8,8", "model.neck.in_channels=8,8", "model.train_cfg.rcnn.sampler.num=8"]
    lines = re.findall(r"^mmdet-gbd ((?:train|test|detect) .*faster_rcnn.*)", PAGE, re.MULTILINE)
    runs = [cli(*shlex.split(line), *short) for line in lines]
    assert [status for status, _, _ in runs] == [0, 0, 0], runs[-1][2]
    assert "Platelets" in runs[1][1] and "pascal_voc/AP50" in runs[1][1]
    assert (tmp_path / "out/predictions.json").is_file()


def test_a_class_name_that_the_console_cannot_hold_is_escaped(demo_config, monkeypatch):
    for labels in Path("work_dirs/demo/data").glob("*.json"):
        labels.write_text(labels.read_text().replace("rabbit", "\\u5154"))
    monkeypatch.setattr("sys.stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["check", str(demo_config), "--data", "work_dirs/demo/data"]) == 0
    assert rb"\u5154 ears" in console.buffer.getvalue()
