"""`GBDRunner` on a model of one weight: its checkpoints, its schedules and the order of its work."""

import io
import random
from pathlib import Path

import mmengine.runner.runner
import numpy as np
import pytest
import torch
from mmdet.registry import RUNNERS
from mmengine.config import Config
from mmengine.fileio import BaseStorageBackend, FileClient, register_backend
from mmengine.hooks import Hook

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.apis.runs import train
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.engine.precision import fit_optim_wrapper, precision_of
from mmdet_gbd.engine.run_config import run_config
from tests.engine.toy import CONFIG, VALIDATED, WORK, run, steps, toy_folder  # noqa: F401
from tests.faults import room_for

# ruff: noqa: F811


def build(options=None):
    return RUNNERS.build(load_config("toy.py", {"runner_type": "GBDRunner", **(options or {})}))


def test_a_checkpoint_that_cannot_be_written_leaves_the_old_one_and_nothing_else():
    runner = train(load_config("toy.py"))
    runner.save_checkpoint("saved", "a.pth")
    before = Path("saved/a.pth").read_bytes()
    with room_for(10_000), pytest.raises(GBDError, match=r"^saved.a\.pth: cannot be written: File too large"):
        runner.save_checkpoint("saved", "a.pth")
    with pytest.raises(TypeError, match="generator"):
        runner.save_checkpoint("saved", "a.pth", meta={"steps": (step for step in ())})
    assert {path.name: path.read_bytes() for path in Path("saved").iterdir()} == {"a.pth": before}


def test_another_backend_gets_the_checkpoint_under_its_own_name():
    stored = {}

    class InMemory(BaseStorageBackend):
        get = get_text = stored.get

        def join_path(self, *parts):
            return "/".join(parts)

        def put(self, content, path):
            stored[path] = torch.load(io.BytesIO(content), weights_only=False)["meta"]["iter"]

    register_backend("in_memory", InMemory, force=True, prefixes="memory")
    FileClient.register_backend("in_memory", InMemory, force=True, prefixes="memory")
    runner = train(load_config("toy.py"))
    runner.save_checkpoint("memory://run", "a.pth")
    runner.save_checkpoint("run", "b.pth", backend_args={"backend": "in_memory"})
    assert stored == {"memory://run/a.pth": 2, "run/b.pth": 2}


@pytest.mark.parametrize("entry", [None, {"store": ["a.gbdp"], "count": 5}])
def test_a_checkpoint_records_the_proposals_entry(entry):
    train(load_config("toy.py", {"proposals": entry}))
    recorded = read_checkpoint(WORK / "epoch_2.pth")["meta"]["proposals"]
    assert (type(recorded), recorded) == (dict, entry or {})


def test_resuming_never_executes_the_config_in_a_checkpoint(run, monkeypatch):
    run("train_cfg.max_epochs=1")
    checkpoint = read_checkpoint(WORK / "epoch_1.pth")
    checkpoint["meta"]["config"] = "_base_ = []\nopen('ran', 'w').close()"
    monkeypatch.setattr(mmengine.runner.runner, "_load_checkpoint", lambda *_, **__: checkpoint)  # strips nothing
    runner = build()
    runner.resume(str(WORK / "epoch_1.pth"))
    assert (runner.epoch, Path("ran").exists()) == (1, False)


def test_each_split_is_checked_once_when_it_is_first_needed(capsys):
    Path("toy.py").write_text(CONFIG + VALIDATED)
    runner = build({"test_dataloader.dataset.ann_file": "gone.json"})
    assert not capsys.readouterr().out
    runner.train()
    assert runner.val() == {"toy/steps": 2}
    out = capsys.readouterr().out
    assert (out.startswith("Training on"), out.count("Data:"), "System environment" in out) == (True, 1, True)
    with pytest.raises(GBDError, match=r"gone\.json: not found"):
        runner.test()


def test_making_proposals_leaves_the_seeded_generators_alone(monkeypatch):
    def draw(*_):
        return random.random(), np.random.rand(), torch.rand(()).item()

    def draws_after_preparing():
        assert len(build({"randomness.seed": 0}).train_dataloader) == 1
        return draw()

    cached = draws_after_preparing()
    monkeypatch.setattr("mmdet_gbd.engine.preparation.prepare_proposals", draw)
    assert draws_after_preparing() == cached


def test_the_log_file_is_written_only_during_the_run():
    class Speaks(Hook):
        def after_train(self, runner):
            runner.logger.info("during")

    runner = build()
    runner.register_hook(Speaks())
    runner.train()
    runner.logger.info("afterwards")
    log = next(WORK.glob("*/*.log")).read_text()
    assert ("System environment" in log, "during" in log, "afterwards" in log) == (True, True, False)


def test_the_dumped_config_is_not_tied_to_the_device(run):
    run("--device", "cpu", "--amp")
    dumped = Config.fromfile(WORK / "toy.py")
    assert "device" not in dumped
    assert (dumped.optim_wrapper.type, dumped.optim_wrapper.get("dtype")) == ("AmpOptimWrapper", None)


@pytest.mark.parametrize(
    ("written", "capability", "dtype", "built"),
    [
        ({"loss_scale": "dynamic"}, (8, 0), torch.bfloat16, {"dtype": "bfloat16", "loss_scale": {"enabled": False}}),
        ({"loss_scale": "dynamic"}, (7, 5), torch.float16, {"dtype": "float16", "loss_scale": "dynamic"}),
        ({"loss_scale": "dynamic", "dtype": "float16"}, (8, 0), torch.float16, {}),
        ({}, (8, 0), torch.float16, {}),
    ],
)
def test_on_a_gpu_only_the_amp_flags_wrapper_takes_the_best_type(written, capability, dtype, built, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    wrapper, gpu = {"type": "AmpOptimWrapper", **written}, torch.device("cuda")
    assert precision_of(Config({"optim_wrapper": wrapper}), "train", gpu) == dtype
    fit_optim_wrapper(wrapper, gpu, dtype)
    assert wrapper == {"type": "AmpOptimWrapper", **written, **built}


def test_a_schedule_of_steps_saves_and_logs_by_step(run):
    Path("toy.py").write_text(CONFIG + "train_cfg = dict(type='IterBasedTrainLoop', max_iters=3)\n")
    every_step = "default_hooks.logger.type=LoggerHook", "default_hooks.logger.interval=1"
    assert "Iter(train) [3/3]" in run("default_hooks.checkpoint.interval=2", *every_step)
    assert steps(WORK) == {"iter_2.pth": 2, "iter_3.pth": 3}
    cfg = load_config("_base_/default_runtime.py", {"train_cfg.by_epoch": False})
    assert run_config(cfg).default_hooks.checkpoint.interval == 5000
