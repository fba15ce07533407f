import logging
import os
from pathlib import Path

import mmengine
import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.visualization import LocalVisBackend
from PIL import Image

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.engine.logs import reporting_full_disk
from tests.faults import room_for


def test_a_full_disk_stops_training_with_one_message(cli, demo_config, monkeypatch):
    monkeypatch.setattr(logging, "raiseExceptions", True)
    with room_for(12_000):  # The log is longer.
        status, _, err = cli("train", demo_config, "--work-dir", "run")
    (log,) = Path("run").resolve().glob("*/*.log")
    assert (status, err.splitlines()[-1]) == (1, f"error: {log}: cannot be written: File too large.")
    assert "Traceback" not in err and logging.raiseExceptions


@pytest.mark.parametrize("name", ["config.py", "scalars.json"])
def test_a_full_disk_names_the_file_that_mmengine_was_writing(name, tmp_path):
    backend = LocalVisBackend(str(tmp_path))
    with pytest.raises(GBDError) as raised, room_for(4), reporting_full_disk("run"):
        backend.add_config(Config(dict(work_dir="run"))) if name == "config.py" else backend.add_scalar("loss", 0.25)
    assert str(raised.value) == f"{tmp_path / name}: cannot be written: File too large."


@pytest.fixture
def score(cli, demo_config):
    torch.save(MODELS.build(load_config(demo_config).model).state_dict(), "random.pth")
    few = "--cfg-options", "test_dataloader.dataset.indices=2"
    return lambda *options: cli("test", demo_config, "random.pth", *options, *few)


def test_earlier_predictions_and_drawings_are_kept(score):
    Path("shown").mkdir()
    for name in ("found.pkl", "shown/0001.png"):
        Path(name).write_text("mine")
    status, _, err = score("--out", "found.pkl", "--show-dir", Path("shown").resolve())
    assert status == 0, err
    assert len(mmengine.load("found.pkl")) == 2
    assert sorted(os.listdir("shown")) == ["0001.earlier-1.png", "0001.png", "0002.png"]
    assert Path("found.earlier-1.pkl").read_text() == Path("shown/0001.earlier-1.png").read_text() == "mine"


def test_a_process_that_does_not_draw_leaves_nothing(score, monkeypatch):
    monkeypatch.setattr("mmdet_gbd.engine.drawings.is_main_process", lambda: False)
    monkeypatch.setattr("mmdet.visualization.DetLocalVisualizer.add_datasample", lambda *_, **__: None)
    assert score("--show-dir", Path("shown").resolve())[0] == 0
    assert not list(Path().glob("shown/*"))


def test_drawings_never_replace_the_datasets_pictures(score):
    pictures = Path("work_dirs/demo/data/val").resolve()
    before = {path: path.read_bytes() for path in pictures.iterdir()}
    status, _, err = score("--show-dir", pictures)
    assert status == 1 and "0001.png, which would be lost" in err
    assert {path: path.read_bytes() for path in pictures.iterdir()} == before


def test_predictions_never_replace_the_proposals(score):
    Path(proposals := "work_dirs/demo/data/val.pkl").write_text("mine")
    entry = f"test_dataloader.dataset.proposal_file={Path(proposals).resolve()}"
    status, _, err = score("--out", proposals, "--cfg-options", entry)
    assert status == 1 and "val.pkl, which would be lost" in err


def test_class_names_stay_text_in_drawings_and_in_the_dumped_config(cli, demo_config):
    names = {"rabbit ears": "$x^$", "costume ears": "{{$HOME:x}}{{_base_.x}}"}
    for path in Path("work_dirs/demo/data").glob("*.json"):
        coco = mmengine.load(path)
        mmengine.dump(coco | {"categories": [one | {"name": names[one["name"]]} for one in coco["categories"]]}, path)
    options = ["--data", "work_dirs/demo/data", "--cfg-options", "min_epoch_images=0"]
    drawn = ["default_hooks.visualization.draw=True", "default_hooks.visualization.interval=1"]
    status, _, err = cli("train", demo_config, *options, *drawn)
    assert status == 0, err
    assert list(Path("work_dirs/tiny").glob("*/vis_data/vis_image/*.png"))
    assert set(Config.fromfile("work_dirs/tiny/tiny.py").test_dataloader.dataset.metainfo.classes) == {*names.values()}
    shown = Path("shown").resolve()
    status, _, err = cli("test", "work_dirs/tiny/tiny.py", "work_dirs/tiny/epoch_1.pth", "--show-dir", shown)
    assert (status, len(os.listdir(shown))) == (0, 5), err


def test_drawings_show_deep_and_phone_pictures_as_the_model_saw_them(score):
    pytest.importorskip("pillow_heif").register_heif_opener()
    folder, labels = Path("work_dirs/demo/data/val"), Path("work_dirs/demo/data/val.json")
    grey, colour = Image.open(folder / "0001.png").convert("L"), Image.open(folder / "0002.png")
    Image.fromarray(np.asarray(grey, np.uint16) * 16).save(folder / "0001.png")
    colour.save(folder / "0002.heic")
    labels.write_text(labels.read_text().replace("0002.png", "0002.heic"))
    status, _, err = score("--show-dir", Path("shown").resolve())
    assert status == 0, err
    for name, original in (("0001.png", grey), ("0002.heic.jpg", colour)):
        assert np.median(Image.open(f"shown/{name}")) == pytest.approx(np.median(original), abs=10)
