"""Running on the CPU by choice, in mixed precision or distributed, none of which MMEngine offers."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import mmengine.device.utils
import torch
from mmengine.model import MMDistributedDataParallel
from mmengine.optim import OptimWrapper
from mmengine.registry import MODEL_WRAPPERS, OPTIM_WRAPPERS
from torch import nn


@contextmanager
def default_device(device: torch.device) -> Iterator[None]:
    """Have MMEngine use `device` until the block ends.

    It settles on a device when it is imported, and takes no argument for it. Overriding the runner's methods would not
    be enough, because the validation and test loops read the same global to choose the device of their autocast.
    """
    before, mmengine.device.utils.DEVICE = mmengine.device.utils.DEVICE, device.type
    try:
        with torch.cuda.device(device) if device.type == "cuda" and device.index is not None else nullcontext():
            yield
    finally:
        mmengine.device.utils.DEVICE = before


@OPTIM_WRAPPERS.register_module()
class CpuAmpOptimWrapper(OptimWrapper):
    """Runs the forward pass in bfloat16, whose range needs no loss scaling."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast("cpu", dtype=torch.bfloat16):
            yield


@MODEL_WRAPPERS.register_module()
class CpuDistributedDataParallel(MMDistributedDataParallel):
    """Ignores the GPU index that the runner always passes."""

    def __init__(self, device_ids: list[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
