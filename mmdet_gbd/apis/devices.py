"""Choosing where to run."""

import torch
from mmengine.device import get_device

from mmdet_gbd.errors import GBDError


def choose_device(name: str | torch.device | None = None, amp: bool = False) -> torch.device:
    """The named device, or the best there is, once it is known to work and, with `amp`, to have half precision."""
    try:
        device = torch.device(name or get_device())
        if name is not None:
            torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise GBDError(f"--device {name}: {str(error).splitlines()[0]}") from error
    if (
        amp
        and device.type == "cpu"
        and not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    ):
        raise GBDError("--amp: this CPU has no bfloat16 support, and emulating it is far slower than float32.")
    return device
