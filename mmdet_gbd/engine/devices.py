"""Choosing where to run, and in what precision."""

import os
import shutil
import subprocess
import sys
from typing import NamedTuple

import torch
from mmengine.device import get_device
from mmengine.utils import digit_version

from mmdet_gbd.compat.stack import PIP
from mmdet_gbd.errors import GBDError

# PyTorch's builds, newest first: the oldest driver, and the range of compute capabilities.
_BUILDS = {"cu130": (580, 7.5, 12.1), "cu128": (570, 10.0, 12.1), "cu126": (525, 5.0, 9.0), "cu118": (450, 5.0, 9.0)}


class _Card(NamedTuple):
    name: str
    driver: str
    capability: float


def choose_device(name: str | torch.device | None = None, need_gpu_to_work: bool = False) -> torch.device:
    """The named device, or else the best there is, once it is known to work.

    Args:
        need_gpu_to_work: stop at an NVIDIA GPU that PyTorch cannot use, instead of saying so and taking the CPU.
    """
    if name is None and get_device() == "mps":
        _say("Running on the CPU: PyTorch gives wrong gradients for our pooling layers on Apple's GPUs.")
        return torch.device("cpu")
    if name is None and get_device() not in ("cpu", "cuda"):
        return torch.device(get_device())
    try:
        device = torch.device(name or "cuda")
        if device.type != "cpu":
            own = int(os.environ.get("LOCAL_RANK", 0)) % max(1, torch.cuda.device_count())
            # A build without kernels for the card fails only once it has something to compute.
            torch.ones(1, device=f"cuda:{own}" if str(device) == "cuda" else device).add_(1).item()
        return device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
    card = _first_card() if str(name) in ("None", "cuda", "cuda:0") else None
    problem = f"PyTorch {torch.__version__} cannot use this machine's {card.name if card else 'GPU'}: {cause}."
    if card and "memory" not in cause:
        problem += f" {_remedy(card)}"
    if name is not None:
        raise GBDError(f"--device {name}: {problem if card else cause}")
    if card or torch.cuda.is_available():
        if need_gpu_to_work:
            raise GBDError(f"To run on the CPU, pass --device cpu or --cfg-options device=cpu. {problem}")
        _say(f"Running on the CPU. {problem}")
    return torch.device("cpu")


def choose_precision(device: torch.device, amp: bool, quiet: bool = False) -> torch.dtype:
    """With `amp`, the best type that the device computes in natively: bfloat16, a GPU's float16, or else float32."""
    if not amp:
        return torch.float32
    if device.type == "cuda":  # `is_bf16_supported` also counts emulation.
        native = (
            torch.cuda.is_bf16_supported() if torch.version.hip else torch.cuda.get_device_capability(device)[0] >= 8
        )
        return torch.bfloat16 if native else torch.float16
    if device.type not in ("cpu", "mps"):
        return torch.float16
    if device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return torch.bfloat16
    if not quiet:
        _say(f"Running in float32, since this {device.type.upper()} has no bfloat16.")
    return torch.float32


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"{threads} CPU thread{'s' * (threads > 1)}" if device.type == "cpu" else str(device)


def precision_name(dtype: torch.dtype | str) -> str:
    return str(dtype).removeprefix("torch.")


def _say(line: str) -> None:
    print(line, file=sys.stderr)


def _first_card() -> _Card | None:
    """The NVIDIA GPU that the driver reports, unless the user has hidden the GPUs."""
    program = shutil.which("nvidia-smi")
    if program is None or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return None
    # Drivers before 510 do not know the last field.
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):
        answer = subprocess.run([program, f"--query-gpu={fields}", "--format=csv,noheader"], capture_output=True)
        if answer.returncode == 0 and answer.stdout.strip():
            name, driver, capability, *_ = *answer.stdout.decode().splitlines()[0].split(", "), "5.0"
            return _Card(name, driver, float(capability))
    return None


def _remedy(card: _Card) -> str:
    for build, (driver, lowest, highest) in _BUILDS.items():
        if digit_version(card.driver)[0] >= driver and lowest <= card.capability <= highest:
            return (
                f"For its driver {card.driver}, run: {PIP} uninstall -y torch torchvision && "
                f"{PIP} install torch torchvision --index-url https://download.pytorch.org/whl/{build}"
            )
    return f"No PyTorch that mmdet-gbd supports is built for it with driver {card.driver}."
