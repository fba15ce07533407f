"""A transformer's matrix products on oneDNN, for inference on the CPU.

PyTorch gives float32 linear layers and all attention to MKL, which on AMD cores reaches less than half the speed.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from mmdet_gbd.ops.runtime import compute_dtype, is_eager_cpu, matmul

_FEWEST_TOKENS = 256  # Below this, one call for all heads beats a call for each.
_MOST_TOKENS = 4096  # Above it, a head's whole table of scores no longer fits the cache.
_PLAIN = {"attn_mask": None, "dropout_p": 0.0, "is_causal": False, "scale": None}


def _linear(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if compute_dtype(values) != torch.float32 or not values.numel():
        return functional.linear(values, weight, bias)
    return matmul(values.reshape(-1, values.shape[-1]), weight.contiguous().T, bias).view(*values.shape[:-1], -1)


def _attention(query: Tensor, key: Tensor, value: Tensor, *more: Any, **options: Any) -> Tensor:
    """Each of (..., tokens, channels). Masks, dropout and the other options are left to PyTorch."""
    plain = not more and not any(map(torch.is_tensor, options.values())) and _PLAIN | options == _PLAIN
    alike = query.shape == key.shape == value.shape and query.dtype == compute_dtype(query) != torch.float64
    if not (plain and alike and _FEWEST_TOKENS <= query.shape[-2] <= _MOST_TOKENS):
        return functional.scaled_dot_product_attention(query, key, value, *more, **options)
    # oneDNN falls back to a loop a thousand times slower unless the right-hand matrix is dense.
    parts = (query * query.shape[-1] ** -0.5, key.contiguous(), value.mT.contiguous())
    heads = zip(*(part.flatten(0, -3) for part in parts), strict=True)
    return torch.stack([matmul(matmul(q, k.T).softmax(dim=1), v.T) for q, k, v in heads]).view(query.shape)


_FASTER: dict[Callable, Callable] = {functional.linear: _linear, functional.scaled_dot_product_attention: _attention}


class _Rerouted(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return (_FASTER.get(function, function) if args else function)(*args, **(kwargs or {}))


def fast_products(inputs: Tensor, frozen: bool = False) -> AbstractContextManager:
    """A context for running layers on `inputs`. It does nothing where gradients may be needed, or off the CPU."""
    needs_gradients = torch.is_grad_enabled() and (inputs.requires_grad or not frozen)
    return _Rerouted() if is_eager_cpu(inputs) and not needs_gradients else nullcontext()
