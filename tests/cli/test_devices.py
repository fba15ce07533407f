"""Which device and precision a run takes, and what it says about them."""

import os

import mmengine.device.utils
import pytest
import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook

from mmdet_gbd import GBDError
from mmdet_gbd.apis import runs
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.engine import GBDRunner
from mmdet_gbd.engine.devices import choose_device, choose_precision, device_name, precision_name
from mmdet_gbd.models import GBDBBoxHead

CHECKPOINT = "work_dirs/tiny/epoch_1.pth"
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="PyTorch can use this machine's GPU")
with_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture
def computed_in(monkeypatch):
    """The device and type of the head's features in training and at inference, as they are computed."""
    seen, embed = {}, GBDBBoxHead.embed

    def recording(self, contexts):
        features = embed(self, contexts)
        seen[self.training] = features.device.type, features.dtype
        return features

    monkeypatch.setattr(GBDBBoxHead, "embed", recording)
    return seen


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Puts an `nvidia-smi` on the path that reports the given card."""

    def install(card):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{card}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return install


def test_amp_trains_and_tests_in_the_devices_best_precision(cli, demo_config, device, computed_in):
    best = choose_precision(device, amp=True)
    for training, command in ((True, ["train", demo_config]), (False, ["test", demo_config, CHECKPOINT])):
        status, out, err = cli(*command, "--amp", "--device", device)
        assert status == 0, err
        opening = f"{'Training' if training else 'Testing'} on {device_name(device)}, in {precision_name(best)}."
        assert out.splitlines()[0] == opening
        assert computed_in[training] == (device.type, best)


def test_amp_on_a_cpu_without_bfloat16_is_float32(cli, demo_config, computed_in, monkeypatch):
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: False)
    detect = ["detect", "work_dirs/demo/data/val/0001.png", "--config", demo_config, "--weights", CHECKPOINT]
    train = ["train", demo_config, "--cfg-options", "val_cfg.fp16=True"]
    for command in (train, ["test", demo_config, CHECKPOINT], detect):
        status, _, err = cli(*command, "--amp", "--device", "cpu")
        assert (status, err.count("Running in float32")) == (0, 1), err
        assert set(computed_in.values()) == {("cpu", torch.float32)}


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), torch.float16), ((8, 0), torch.bfloat16)])
def test_bfloat16_is_not_emulated_on_an_older_gpu(capability, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert choose_precision(torch.device("cuda"), amp=True) == expected


@with_gpu
@pytest.mark.on_device
def test_a_run_in_bfloat16_resumes_on_a_cuda_card_that_has_only_float16(cli, demo_config, computed_in, monkeypatch):
    assert cli("train", demo_config, "--amp")[0] == 0
    monkeypatch.setattr("mmdet_gbd.engine.precision.choose_precision", lambda *_, **__: torch.float16)
    status, _, err = cli(
        "train", "work_dirs/tiny/tiny.py", "--amp", "--resume", "--cfg-options", "train_cfg.max_epochs=2"
    )
    assert (status, computed_in[True]) == (0, ("cuda", torch.float16)), err
    assert read_checkpoint("work_dirs/tiny/epoch_2.pth")["optimizer"]["loss_scaler"]["scale"] > 0


@HOOKS.register_module()
class Overflow(Hook):
    """Makes the features infinite in the given steps, under a loss scaler that works on any device."""

    def __init__(self, steps):
        self.steps = steps

    def before_run(self, runner):
        runner.optim_wrapper.loss_scaler = scaler = torch.amp.GradScaler(runner.model.data_preprocessor.device.type)
        runner.optim_wrapper.backward = lambda loss: scaler.scale(loss).backward()
        runner.optim_wrapper.step = lambda: (scaler.step(runner.optim_wrapper.optimizer), scaler.update())

        def overflow(module, inputs, levels):
            return [level * torch.inf for level in levels] if module.training and runner.iter in self.steps else levels

        runner.model.backbone.register_forward_hook(overflow)


@pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="this PyTorch scales losses only on a GPU")
def test_an_overflow_under_a_scaler_is_skipped_and_only_a_long_run_of_them_stops(demo_config, device):
    def train(steps, epochs):
        neck = dict(type="FPN", in_channels=[64], out_channels=64, num_outs=1, norm_cfg=dict(type="BN"))
        options = {"custom_hooks": [dict(type="Overflow", steps=steps)], "model.neck": neck}
        options |= {"train_cfg.max_epochs": epochs, "train_cfg.val_interval": 99, "work_dir": f"run{epochs}"}
        options |= {"default_hooks.checkpoint.interval": 99}
        return runs.train(load_config(demo_config, options), device=str(device))

    runner = train([1], epochs=2)
    assert runner.iter == 4
    assert all(value.isfinite().all() for value in runner.model.state_dict().values())
    with pytest.raises(GBDError, match="Step 21 gave a non-finite"):
        train(list(range(30)), epochs=15)


@without_gpu
@pytest.mark.parametrize(
    ("card", "advice"),
    [
        ("NVIDIA A100, 535.104.05, 8.0", "whl/cu126"),
        ("Tesla V100, 580.65.06, 7.0", "whl/cu126"),
        ("NVIDIA GeForce RTX 5090, 575.51, 12.0", "whl/cu128"),
        ("NVIDIA GeForce RTX 4060, 581.29, 8.9", "whl/cu130"),
        ("Tesla T4, 470.82.01", "whl/cu118"),
        ("Tesla K40m, 418.67, 3.5", "with driver 418.67."),
    ],
)
def test_an_unusable_gpu_stops_a_run_with_the_build_that_fits(card, advice, cli, tmp_path, driver):
    driver(card)
    (config := tmp_path / "empty.py").touch()
    for command in (["train", config], ["test", config, CHECKPOINT], ["train", config, "--device", "cuda"]):
        status, out, err = cli(*command)
        assert (status, out, len(err.splitlines())) == (1, "", 1)
        assert card.split(",")[0] in err
        assert err.strip().endswith(advice)


@without_gpu
def test_beside_an_unusable_gpu_the_cpu_can_be_chosen_and_inference_says_so(driver, monkeypatch, capsys):
    driver("NVIDIA A100, 535.104.05, 8.0")
    assert choose_device().type == "cpu"
    assert capsys.readouterr().err.startswith("Running on the CPU. PyTorch")
    assert choose_device("cpu", need_gpu_to_work=True).type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device(need_gpu_to_work=True).type == "cpu"
    assert not capsys.readouterr().err


def test_on_apple_silicon_the_cpu_is_chosen(cli, demo_config, computed_in, monkeypatch):
    monkeypatch.setattr(mmengine.device.utils, "DEVICE", "mps")
    status, _, err = cli("train", demo_config, "--amp")
    assert (status, computed_in[True][0]) == (0, "cpu"), err
    assert "Running on the CPU" in err
    assert mmengine.device.get_device() == "mps"


@pytest.mark.parametrize(
    ("config", "warned"),
    [
        ("fast_rcnn_gbd_bninception_coco", True),
        ("rcnn_gbd_bninception_ilsvrc", True),
        ("fast_rcnn_gbd_r18_voc07", False),
    ],
)
def test_the_papers_width_on_a_cpu_is_announced_before_any_work(config, warned, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(GBDRunner, "build_model", lambda runner, model: torch.nn.Identity())
    status, out, err = cli("train", config, "--device", "cpu")
    assert (status, "not found" in err) == (1, True)
    assert ("two minutes" in out and "fast_rcnn_gbd_r18_voc07" in out) == warned


@pytest.mark.parametrize(("has_gpu", "workers"), [(False, 0), (True, 4)])
def test_the_cached_configs_load_in_the_background_only_for_a_gpu(has_gpu, workers, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    cfg = load_config("faster_rcnn_gbd_dinov2_finetune")
    assert {cfg[f"{split}_dataloader"].num_workers for split in ("train", "val", "test")} == {workers}
