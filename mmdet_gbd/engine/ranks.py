"""The processes of a distributed run: joining them, and doing once what all of them need."""

import atexit
import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
from mmengine.config import Config
from mmengine.dist import init_dist, is_distributed, is_main_process
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner

from mmdet_gbd.errors import GBDError

Result = TypeVar("Result")


def bare_model(runner: Runner) -> Any:
    """The runner's model without the wrapper of a distributed run."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def join_processes(cfg: Config, device: torch.device) -> None:
    """Start the process group that `cfg.launcher` asks for, if any. On the CPU, `cfg` gets a model wrapper for it."""
    if cfg.get("launcher", "none") == "none":
        return
    if device.index is not None:
        raise GBDError(f"--device {device}: each process takes its own GPU. Choose them with CUDA_VISIBLE_DEVICES.")
    if device.type != "cpu":
        if not is_distributed():
            init_dist(cfg.launcher, **cfg.get("env_cfg", {}).get("dist_cfg", {}))
            atexit.register(_leave_process_group)
        return
    if cfg.launcher != "pytorch":
        raise GBDError(f"--launcher {cfg.launcher} needs GPUs. On CPUs, start the processes with tools/dist_train.sh.")
    if not is_distributed():
        torch.distributed.init_process_group("gloo")
        # A Gloo thread that still holds a tensor when Python exits aborts the process. So a run ends with a barrier,
        # and the group is closed before Python exits.
        atexit.register(_leave_process_group)
    cfg.model_wrapper_cfg = {
        "type": "CpuDistributedDataParallel",
        "broadcast_buffers": False,
        "find_unused_parameters": cfg.get("find_unused_parameters", False),
    }


def on_first_rank(work: Callable[[], Result]) -> Result:
    """Do `work` in one process. All of them get its result, or its `GBDError`."""
    if not is_distributed():
        return work()
    group = _long_timeout_group()  # Made before the work, since making it needs every process and soon times out.
    outcome: list[Any] = [None, None]
    if is_main_process():
        try:
            outcome[0] = work()
        except GBDError as error:
            outcome[1] = error
    torch.distributed.broadcast_object_list(outcome, group=group)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def wait_for_all_ranks() -> None:
    if is_distributed():
        torch.distributed.barrier(_long_timeout_group())


@functools.cache
def _long_timeout_group() -> Any:
    """The default group gives up after minutes, and making proposals can take hours."""
    return torch.distributed.new_group(backend="gloo", timeout=timedelta(days=2))


def _leave_process_group() -> None:
    if is_distributed():
        _long_timeout_group.cache_clear()
        torch.distributed.destroy_process_group()
