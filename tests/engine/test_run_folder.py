"""`train` and `test` on a model of one weight, which counts its steps."""

import json
import os
import shutil
from pathlib import Path

import pytest
from mmdet.registry import RUNNERS
from mmengine.config import Config
from mmengine.runner import Runner

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.apis.runs import train
from mmdet_gbd.engine.run_folder import RunFolder
from tests.engine.toy import CONFIG, VALIDATED, WORK, run, steps, toy_folder  # noqa: F401
from tests.faults import damage

# ruff: noqa: F811


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def noted(folder):
    return Path((folder / "last_checkpoint").read_text())


def test_a_second_run_moves_the_first_with_its_logs_and_scores_and_nothing_of_the_users(run, cli):
    run("train_cfg.max_epochs=3")
    dumped = (WORK / "toy.py").read_bytes()
    assert cli("test", WORK / "toy.py", WORK / "epoch_3.pth", "--cfg-options", "model.stride=9")[0] == 0
    first = contents(WORK)
    assert first["toy.py"] == dumped
    mine = ["notes.py", "train.log", "epoch_3_small.pth.txt", "data/train.json", "seed_1/epoch_1.pth", "my_1/config.py"]
    for name in mine:
        (WORK / name).parent.mkdir(exist_ok=True)
        (WORK / name).write_text("mine")

    assert f"is now in {WORK.resolve() / 'earlier-1'}" in run("model.stride=10")
    assert steps(WORK) == {"epoch_1.pth": 10, "epoch_2.pth": 20}
    assert contents(WORK / "earlier-1") | {"last_checkpoint": b""} == first | {"last_checkpoint": b""}
    assert noted(WORK / "earlier-1") == WORK.resolve() / "earlier-1/epoch_3.pth"
    assert all((WORK / name).read_text() == "mine" for name in mine)
    assert Config.fromfile(WORK / "toy.py").model.stride == 10
    assert len(list(WORK.glob("*/vis_data/scalars.json"))) == 1
    assert f"An earlier run's is now {WORK / 'earlier-1/epoch_3.pth'}" in cli("test", "toy.py", WORK / "epoch_3.pth")[2]


def test_a_run_that_fails_in_its_first_step_leaves_the_earlier_one_in_place(run):
    run()
    before = contents(WORK)
    assert "out of memory" in run("model.stride=0", status=1)
    assert contents(WORK).items() >= before.items()
    assert not list(WORK.glob("earlier-*"))


def test_a_run_can_start_from_the_one_that_it_moves(run):
    run()
    run(f"load_from={WORK / 'epoch_2.pth'}", "train_cfg.max_epochs=1")
    assert steps(WORK) == {"epoch_1.pth": 3}
    assert Path(Config.fromfile(WORK / "toy.py").load_from).samefile(WORK / "earlier-1/epoch_2.pth")


@pytest.mark.parametrize("config", ["toy.py", "child/toy.py"])
def test_a_config_in_the_work_folder_is_not_replaced_by_the_dump(config, run):
    Path("child").mkdir()
    Path("child/toy.py").write_text("_base_ = '../toy.py'")
    for _ in range(2):
        run("--work-dir", ".", config=config)
    assert Path("toy.py").read_text() == CONFIG
    assert steps("earlier-1") == steps(".") == {"epoch_1.pth": 1, "epoch_2.pth": 2}


def test_checkpoints_under_other_names_and_in_another_folder_move_too(run):
    saving = "default_hooks.checkpoint"
    Path("toy.py").write_text(CONFIG + VALIDATED)
    options = f"{saving}.out_dir=big", f"{saving}.filename_tmpl=net{{:03}}.pth", f"{saving}.save_best=toy/steps"
    run(*options, f"{saving}.rule=greater")
    first = steps("big/toy")
    assert set(first) == {"net001.pth", "net002.pth", "best_toy_steps_net002.pth"}
    run(*options[:2], "model.stride=5", "train_cfg.max_epochs=1")
    assert (steps("big/toy"), steps("big/toy/earlier-1")) == ({"net001.pth": 5}, first)
    assert noted(WORK / "earlier-1").samefile("big/toy/earlier-1/net002.pth")


def test_a_folder_takes_one_training_run_at_a_time(run):
    with RunFolder(Config(dict(work_dir=str(WORK)))).reserved():
        assert "another run is training here" in run(status=1)
    assert len({name.split("/")[0] for name in contents(WORK)}) == 1  # only its own log folder
    run()


def test_runs_of_the_same_second_get_a_log_folder_each(run, monkeypatch):
    (WORK / "20200101_000000").mkdir(parents=True)
    names = iter(["20200101_000000"] * 3)
    monkeypatch.setattr("mmdet_gbd.engine.logs.time.strftime", lambda *_: next(names, "20200101_000001"))
    run()
    assert not os.listdir(WORK / "20200101_000000")
    assert (WORK / "20200101_000001/20200101_000001.log").is_file()


def test_a_runner_type_of_the_users_is_kept_and_spares_the_config():
    @RUNNERS.register_module(force=True)
    class OwnRunner(Runner):
        pass

    cfg = load_config("toy.py", {"runner_type": "OwnRunner", "work_dir": "."})
    assert isinstance(train(cfg), OwnRunner)
    assert Path("toy.py").read_text() == CONFIG


def test_resuming_a_finished_run_says_so_and_mends_the_note(run):
    run()
    (WORK / "last_checkpoint").write_text(str(WORK / "epoch_1.pth"))
    os.utime(WORK / "epoch_1.pth", (0, 0))
    assert "epoch_2.pth is at epoch 2, and train_cfg.max_epochs is 2" in run("--resume")
    assert (steps(WORK), noted(WORK).name) == ({"epoch_1.pth": 1, "epoch_2.pth": 2}, "epoch_2.pth")


def test_resuming_passes_over_a_damaged_checkpoint_unless_it_is_named(run):
    run()
    damage(WORK / "epoch_2.pth")
    damaged = (WORK / "epoch_2.pth").read_bytes()
    assert "fails its CRC" in run("--resume", WORK / "epoch_2.pth", status=1)
    assert "epoch_2.pth is cut short or fails its CRC check" in run("--resume", "model.stride=10")
    assert steps(WORK) == {"epoch_1.pth": 1, "epoch_2.pth": 11}
    assert contents(WORK / "earlier-1") == {"epoch_2.pth": damaged}


def test_resuming_an_older_checkpoint_keeps_the_later_ones(run):
    run("train_cfg.max_epochs=3")
    run("--resume", WORK / "epoch_1.pth", "model.stride=10")
    assert steps(WORK) == {"epoch_1.pth": 1, "epoch_2.pth": 11}
    assert steps(WORK / "earlier-1") == {"epoch_2.pth": 2, "epoch_3.pth": 3}


def test_resuming_in_another_folder_takes_nothing_from_either_run(run):
    Path("toy.py").write_text(CONFIG + VALIDATED)
    best = "default_hooks.checkpoint.save_best=toy/steps", "default_hooks.checkpoint.rule=greater"
    run("--work-dir", "source", *best)
    source = contents("source")
    run("model.stride=7")
    run("--resume", "source/epoch_2.pth", "train_cfg.max_epochs=3", *best)
    assert contents("source") == source
    assert steps(WORK) == {"epoch_3.pth": 3, "best_toy_steps_epoch_3.pth": 3}
    assert steps(WORK / "earlier-1") == {"epoch_1.pth": 7, "epoch_2.pth": 14}


def test_resuming_takes_moved_data_and_refuses_other_data(run):
    run("train_cfg.max_epochs=1")
    shutil.move("data", "moved")
    moved = "train_dataloader.dataset.data_root=moved"
    run("--resume", moved)
    assert "other data (4 images, not these 3)" in run(
        "--resume", moved, "train_dataloader.dataset.indices=3", status=1
    )
    coco = json.loads(Path("moved/train.json").read_text())
    coco["annotations"][0]["bbox"][0] += 1
    Path("moved/train.json").write_text(json.dumps(coco))
    assert "epoch_2.pth: trained on other data (other pictures or boxes)" in run("--resume", moved, status=1)
    assert steps(WORK) == {"epoch_1.pth": 1, "epoch_2.pth": 2}


def test_a_run_of_mmengines_own_runner_is_resumed_and_moved(run):
    stock = load_config("toy.py", {"work_dir": str(WORK), "visualizer.name": "stock", "experiment_name": "stock"})
    Runner.from_cfg(stock).train()
    run("--resume", "train_cfg.max_epochs=3")
    run("train_cfg.max_epochs=1")
    assert steps(WORK / "earlier-1") == {"epoch_1.pth": 1, "epoch_2.pth": 2, "epoch_3.pth": 3}
    assert len(list(WORK.glob("earlier-1/*/*.log"))) == 2
    assert [path.name for path in WORK.glob("*.py")] == ["toy.py"]
