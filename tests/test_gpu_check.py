from pathlib import Path

import pytest
import torch

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.models.backbones import bninception
from tools.gpu_check import __main__ as gpu_check
from tools.gpu_check.gradients import TOLERANCE, _comparable, architectures, gradient_errors, scaled_down


def test_each_family_of_detectors_is_compared():
    names = " ".join(Path(cfg.filename).stem for cfg in architectures())
    for family in ("gbd_bninception_coco", "rcnn_gbd_bninception_ilsvrc", "multi_region", "tuned", "mask", "cascade"):
        assert family in names


def test_both_halves_of_a_low_rank_update_have_a_gradient_to_compare():
    cfg = scaled_down(load_config("faster_rcnn_gbd_tuned_dinov2_fine_voc07"))
    cfg.model.backbone.update(depth=2, out_indices=(0, 1), img_size=56)
    model = _comparable(cfg)
    model.backbone(torch.randn(1, 3, 32, 32))[-1].square().sum().backward()
    updates = [weight for name, weight in model.named_parameters() if "update_" in name]
    assert len(updates) == 16 and all(weight.grad.any() for weight in updates)


def test_a_wrong_backward_pass_is_found(monkeypatch):
    right, calls = bninception._average, []

    def shifted_in_the_second_model(maps):
        calls.append(maps)
        if len(calls) <= 7:  # The pools of 3a to 5a
            return right(maps)
        return (wrong := right(maps.roll(1, 3))) + (right(maps) - wrong).detach()

    monkeypatch.setattr(bninception, "_average", shifted_in_the_second_model)
    errors = gradient_errors(scaled_down(load_config("fast_rcnn_bninception_coco")), torch.device("cpu"), (64, 96))
    assert errors["roi_head.bbox_head.fc_cls.weight"] < TOLERANCE < errors["backbone.conv2_3x3.weight"]


def test_the_report_has_every_step_and_a_failure_fails_the_check(tmp_path, monkeypatch):
    def broken(device):
        """A broken step"""
        raise RuntimeError("no kernel image")

    monkeypatch.setitem(gpu_check.STEPS, "gradients", broken)
    arguments = ["--device", "cpu", "--out", str(tmp_path / "report.md"), "--steps", "gradients", "fitting"]
    with pytest.raises(SystemExit, match="1"):
        gpu_check.main(arguments)
    report = (tmp_path / "report.md").read_text()
    for part in ("A broken step: FAILED", "no kernel image", "fitting one batch: ok", "the loss went from"):
        assert part in report
