"""Latency, memory and arithmetic of several ways to do one piece of work."""

import functools
import math
import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from mmdet_gbd.ops.cpu.products import matmul
from mmdet_gbd.ops.runtime import keep_freed_memory

_SHORTEST_SAMPLE = 0.2  # Seconds. Quicker work is repeated within each sample.


@dataclass
class Contender:
    """`run` does the work once; `resident` are the tensors that it holds between runs, such as its weights."""

    name: str
    run: Callable[[], Any]
    resident: Iterable[Tensor]
    dtype: torch.dtype
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    flops: int = 0

    @property
    def latency(self) -> float:
        return statistics.median(self.seconds)


def _seconds_per_run(run: Callable[[], Any], device: torch.device) -> float:
    start, runs = time.perf_counter(), 0
    while time.perf_counter() - start < _SHORTEST_SAMPLE:
        run()
        runs += 1
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    return (time.perf_counter() - start) / runs


def _peak_allocation(run: Callable[[], Any], device: torch.device) -> int:
    """The most tensor memory that `run` adds. The process's own size would count the other contenders too."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "9")  # Else the profiler complains that there is no GPU.
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        run()
    events = profile.kineto_results.events()  # type: ignore[union-attr]
    changes = sorted((event for event in events if event.name() == "[memory]"), key=_start_time)
    return max(accumulate(event.nbytes() for event in changes), default=0)


def _start_time(event: Any) -> int:
    return event.start_ns() if hasattr(event, "start_ns") else event.start_us()


def _linear_flops(left: torch.Size, right: torch.Size, *args: Any, **kwargs: Any) -> int:
    return 2 * math.prod(left) * right[0]


def _count_flops_and_memory(contender: Contender, device: torch.device) -> None:
    mapping = {torch.ops.mkldnn._linear_pointwise: _linear_flops} if torch.backends.mkldnn.is_available() else {}
    with FlopCounterMode(display=False, custom_mapping=mapping) as counter:
        contender.run()
    contender.flops = counter.get_total_flops()
    # In a run of its own, because the counter keeps activations alive.
    contender.peak_bytes = sum(tensor.nbytes for tensor in contender.resident) + _peak_allocation(contender.run, device)


def measure_in_turns(contenders: Sequence[Contender], device: torch.device, repeats: int) -> None:
    """Fill in each contender's figures. Taking turns spreads any change in the machine's load over all of them.

    The runs that count FLOPs and memory serve as the warm-up.
    """
    keep_freed_memory()  # Before any of them runs, so that all are timed with the same allocator.
    for contender in contenders:
        _count_flops_and_memory(contender, device)
    for _ in range(repeats):
        for contender in contenders:
            contender.seconds.append(_seconds_per_run(contender.run, device))


@functools.cache
def matrix_peak(device: torch.device, dtype: torch.dtype) -> float:
    """The best FLOP/s that the device shows on a large matrix product or convolution."""
    size = 8192 if device.type == "cuda" else 1024
    square = torch.randn(size, size, device=device, dtype=dtype)
    multiply = matmul if device.type == "cpu" and dtype == torch.float32 else torch.matmul
    maps = torch.randn(size // 128, 32, 32, 256, device=device, dtype=dtype).permute(0, 3, 1, 2)
    filters = torch.randn(256, 3, 3, 256, device=device, dtype=dtype).permute(0, 3, 1, 2)
    trials = [
        (2 * size**3, lambda: multiply(square, square)),
        (2 * maps.numel() * 256 * 9, lambda: torch.conv2d(maps, filters, padding=1)),
    ]
    return max(flops / _seconds_per_run(run, device) for flops, run in trials * 2)
