"""Matrix products on oneDNN, and a context that sends a transformer's there for inference.

PyTorch gives float32 linear layers and all attention to MKL, which on AMD cores reaches less than half the speed.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mmdet_gbd.ops.runtime import Replacing, compute_dtype, is_eager_cpu

_FEWEST_TOKENS = 256  # Below this, one call for all heads beats a call for each.
_MOST_TOKENS = 4096  # Above it, a head's matrix of attention scores no longer fits the processor's cache.
_DEFAULT_OPTIONS = {"attn_mask": None, "dropout_p": 0.0, "is_causal": False, "scale": None}


def matmul(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right + bias` for CPU matrices, without gradients."""
    usable = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    if usable and (left.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")
    return functional.linear(left, right.T, bias)


def _linear(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if compute_dtype(values) != torch.float32 or not values.numel():
        return functional.linear(values, weight, bias)
    return matmul(values.reshape(-1, values.shape[-1]), weight.contiguous().T, bias).view(*values.shape[:-1], -1)


def is_plain_attention(*more: Any, **options: Any) -> bool:
    """Whether the arguments after the query, key and value leave attention without a mask, dropout or other scale."""
    return (
        not more and not any(map(torch.is_tensor, options.values())) and _DEFAULT_OPTIONS | options == _DEFAULT_OPTIONS
    )


def _attention(query: Tensor, key: Tensor, value: Tensor, *more: Any, **options: Any) -> Tensor:
    """Each of (..., tokens, channels). Masks, dropout and the other options are left to PyTorch."""
    plain = is_plain_attention(*more, **options)
    same_kind = query.shape == key.shape == value.shape and query.dtype == compute_dtype(query) != torch.float64
    if not (plain and same_kind and _FEWEST_TOKENS <= query.shape[-2] <= _MOST_TOKENS):
        return functional.scaled_dot_product_attention(query, key, value, *more, **options)
    # oneDNN falls back to a loop a thousand times slower unless the right-hand matrix is dense.
    parts = (query * query.shape[-1] ** -0.5, key.contiguous(), value.mT.contiguous())
    heads = zip(*(part.flatten(0, -3) for part in parts), strict=True)
    return torch.stack([matmul(matmul(q, k.T).softmax(dim=1), v.T) for q, k, v in heads]).view(query.shape)


_REPLACEMENTS: dict[Callable, Callable] = {
    functional.linear: _linear,
    functional.scaled_dot_product_attention: _attention,
}


def fast_products(inputs: Tensor, frozen: bool = False) -> AbstractContextManager:
    """A context for running layers on `inputs`. It does nothing where gradients may be needed, or off the CPU."""
    needs_gradients = torch.is_grad_enabled() and (inputs.requires_grad or not frozen)
    return Replacing(_REPLACEMENTS) if is_eager_cpu(inputs) and not needs_gradients else nullcontext()
