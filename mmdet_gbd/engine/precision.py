"""The precision of training, which a config states through its optimiser wrapper."""

import torch
from mmengine.config import Config

from mmdet_gbd.datasets.configs import type_name
from mmdet_gbd.engine.devices import precision_name

_NO_SCALER = {"enabled": False}


def train_in_precision(cfg: Config, device: torch.device, precision: torch.dtype) -> None:
    """Give the config the optimiser wrapper for `precision` on `device`, in place."""
    wrapper = cfg.optim_wrapper
    if device.type == "cpu" or precision == torch.float32:
        wrapper.type = "OptimWrapper" if precision == torch.float32 else "CpuAmpOptimWrapper"
        for gpu_only in ("loss_scale", "dtype"):
            wrapper.pop(gpu_only, None)
        return
    wrapper.update(type="AmpOptimWrapper", dtype=precision_name(precision))
    if precision == torch.bfloat16:
        wrapper.loss_scale = dict(_NO_SCALER)
    elif wrapper.get("loss_scale") == _NO_SCALER:
        del wrapper["loss_scale"]


def configured_precision(cfg: Config) -> torch.dtype:
    """The precision in which the config's optimiser wrapper trains."""
    wrapper = cfg.get("optim_wrapper") or {}
    usual = {"CpuAmpOptimWrapper": "bfloat16", "AmpOptimWrapper": "float16"}.get(type_name(wrapper), "float32")
    return getattr(torch, precision_name(wrapper.get("dtype") or usual))
