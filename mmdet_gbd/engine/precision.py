"""The precision that a config asks for: through its optimiser wrapper in training, and its loop's `fp16` in a test."""

from collections.abc import Mapping
from typing import Any

import torch
from mmengine.config import Config

from mmdet_gbd.datasets.configs import type_name
from mmdet_gbd.engine.devices import choose_precision, precision_name

# What `--amp` sets in MMDetection's `tools/train.py`. Without a `dtype`, we take it to ask for the device's best.
_AMP = {"type": "AmpOptimWrapper", "loss_scale": "dynamic"}
_USUAL_TYPES = {"CpuAmpOptimWrapper": "bfloat16", "AmpOptimWrapper": "float16"}


def request_amp(cfg: Config) -> None:
    """Make the config train in the best mixed precision of whichever device it runs on, in place."""
    if cfg.get("optim_wrapper"):
        cfg.optim_wrapper.update(_AMP)
        cfg.optim_wrapper.pop("dtype", None)


def precision_of(cfg: Config, split: str, device: torch.device) -> torch.dtype:
    """The type in which `device` computes a split."""
    if split != "train":
        return choose_precision(device, bool((cfg.get(f"{split}_cfg") or {}).get("fp16")), quiet=split == "val")
    wrapper = cfg.get("optim_wrapper") or {}
    if _leaves_type_to_device(wrapper, device):
        return choose_precision(device, amp=True)
    return getattr(torch, precision_name(wrapper.get("dtype") or _USUAL_TYPES.get(type_name(wrapper), "float32")))


def fit_optim_wrapper(wrapper: Any, device: torch.device, precision: torch.dtype) -> None:
    """Turn an `AmpOptimWrapper`'s config into the one that gives `precision` on `device`, in place."""
    if not isinstance(wrapper, dict) or not _leaves_type_to_device(wrapper, device):
        return
    if device.type == "cpu":
        wrapper["type"] = "OptimWrapper" if precision == torch.float32 else "CpuAmpOptimWrapper"
        for gpu_only in ("loss_scale", "dtype"):
            wrapper.pop(gpu_only, None)
        return
    wrapper["dtype"] = precision_name(precision)
    if precision == torch.bfloat16:  # It has float32's range, so there is nothing to scale.
        wrapper["loss_scale"] = {"enabled": False}


def _leaves_type_to_device(wrapper: Mapping[str, Any], device: torch.device) -> bool:
    """A CPU has only one mixed precision. On a GPU, a wrapper that was not set by `--amp` is used as written."""
    from_flag = wrapper.get("loss_scale") == _AMP["loss_scale"] and not wrapper.get("dtype")
    return type_name(wrapper) == _AMP["type"] and (from_flag or device.type == "cpu")
