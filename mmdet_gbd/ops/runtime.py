"""How the code is being run (device, precision, allocator), and working on a tensor in slices."""

import ctypes
import functools
import os
import platform
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def is_eager_cpu(values: Tensor) -> bool:
    """Whether `values` is a CPU tensor outside compilation, tracing and export, which want the standard operators."""
    return not _is_compiling() and not torch.jit.is_tracing() and values.device.type == "cpu"


def compute_dtype(values: Tensor) -> torch.dtype:
    """The type in which a convolution of `values` would come out: autocast's, where that applies."""
    return torch.mm(values.new_empty(0, 0), values.new_empty(0, 0)).dtype


def widen(values: Tensor) -> Tensor:
    """Half precision to float32; wider types stay as they are."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


class Replacing(TorchFunctionMode):
    """A context in which this thread's calls of some of PyTorch's functions go to others, which may call them."""

    def __init__(self, replacements: Mapping[Callable, Callable]) -> None:
        super().__init__()
        self._replacements = replacements

    def __torch_function__(
        self, function: Callable, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return (self._replacements.get(function, function) if args else function)(*args, **(kwargs or {}))


@functools.cache
def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, and keep up to 1 GiB of freed ones, for the rest of the process.

    By default it hands them back to the kernel at once, and touching fresh pages costs 20 times as much as writing to
    used ones: more than a fast convolution saves. This changes the whole process, so it is for a program to call, and
    never for a layer.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(mmap_threshold, 512 << 20) or mallopt(mmap_threshold, 32 << 20):  # The limit before glibc 2.35.
            mallopt(trim_threshold, 1 << 30)


def keep_few_kernels() -> None:
    """Have oneDNN remember only its last few shapes, for the rest of a process that has not called it yet.

    Each of the 1,024 that it keeps by default can stop glibc from joining two freed blocks. A Fast R-CNN meets new
    shapes in every picture, so its heap would grow by gigabytes. Lighter detectors need the kernels for their speed.
    """
    os.environ.setdefault("LRU_CACHE_CAPACITY", "8")
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")


def even_split(values: Tensor, limit: int) -> tuple[Tensor, ...]:
    """The fewest slices of at most `limit` rows, of nearly equal length. An empty tensor is one slice."""
    count = -(-len(values) // max(1, limit))
    # In an exported graph, even a split into one slice would fix the number of rows.
    return values.chunk(count) if count > 1 and not torch.jit.is_tracing() else (values,)


def join(slices: Sequence[Tensor]) -> Tensor:
    """`torch.cat` that keeps the slices' memory order for any shape, and not only for channels-last maps."""
    if len(slices) == 1:
        return slices[0]
    order = [0, *sorted(range(1, slices[0].dim()), key=slices[0].stride, reverse=True)]
    return torch.cat([one.permute(order) for one in slices]).movedim(list(range(len(order))), order)


def map_slices(function: Callable[[Tensor], Tensor], values: Tensor, limit: int) -> Tensor:
    """`function(values)` for a function that treats rows independently, at most `limit` rows at a time."""
    return join([function(part) for part in even_split(values, limit)])
