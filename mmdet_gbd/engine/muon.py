"""Muon (Jordan et al., 2024), cheap enough for a CPU's small batches.

PyTorch's and timm's work in bfloat16, which most processors only emulate, and on whole matrices, which would take as
long as the rest of a step.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor

# The authors'. Five rounds take singular values from 0.003 to between 0.7 and 1.2.
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ROUNDS = 5
_ADAMW_RMS = 0.2  # of a typical AdamW update, as a share of its rate
_FEWEST_ROWS, _MOST_ROWS = 32, 128


def orthogonalise(blocks: Tensor) -> Tensor:
    """Matrices (B, rows, columns) with each singular value moved close to 1. The work is done on (rows, rows)."""
    blocks = blocks / blocks.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)
    gram = blocks @ blocks.mT
    if gram.is_cuda:
        gram = gram.double()  # The rounds would blow up TF32's rounding errors.
    constant, linear, square = _QUINTIC
    product = None
    for left in reversed(range(_ROUNDS)):
        factor = torch.baddbmm(gram, gram, gram, beta=linear, alpha=square)
        factor.diagonal(dim1=1, dim2=2).add_(constant)
        product = factor if product is None else factor @ product
        if left:
            gram = factor @ gram @ factor
    assert product is not None
    return product.to(blocks) @ blocks


def _is_hidden_layer(weight: Tensor) -> bool:
    return weight.dim() > 1 and len(weight) % _FEWEST_ROWS == 0 and weight[0].numel() >= _FEWEST_ROWS


@OPTIMIZERS.register_module()
class BlockMuon(torch.optim.AdamW):
    """AdamW, except that hidden layers move along their orthogonalised momentum, up to 128 output channels at a time.

    A weight counts as hidden if its outputs are a multiple of 32, and it has at least 32 inputs. Its updates are as
    large as AdamW's usually are, so one rate serves all parameters.

    Args:
        params: as for AdamW.
        momentum: of the hidden layers, in Nesterov's form.
        kwargs: as for AdamW.
    """

    def __init__(self, params: Iterable[Any], momentum: float = 0.95, **kwargs: Any) -> None:
        super().__init__(params, **kwargs)
        self.defaults["muon_momentum"] = momentum
        for group in self.param_groups:
            group.setdefault("muon_momentum", momentum)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure() if closure else None
        gradients = {}
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and _is_hidden_layer(weight):
                    self._move(weight, weight.grad, group)
                    gradients[weight], weight.grad = weight.grad, None  # AdamW passes over these.
        super().step()
        for weight, gradient in gradients.items():
            weight.grad = gradient
        return loss

    def _move(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state, share = self.state[weight], group["muon_momentum"]
        if not state:
            # AdamW loads no state without a step.
            state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(weight))
        ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - share), share)
        blocks = ahead.reshape(-1, math.gcd(len(weight), _MOST_ROWS), weight[0].numel())
        size = _ADAMW_RMS * math.sqrt(max(blocks.shape[1:]))
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.sub_(orthogonalise(blocks).view(weight.shape), alpha=group["lr"] * size)
