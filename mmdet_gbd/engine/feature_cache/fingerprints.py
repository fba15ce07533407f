"""Digests of everything that decides a frozen module's output."""

import json
import re
from typing import Any

import torch
import xxhash
from torch import Tensor, nn

from mmdet_gbd.ops.runtime import compute_dtype

_VARY_IN_TRAINING = ("Dropout", "DropPath", "DropBlock", "BatchNorm")


def digest(settings: Any, *tensors: Tensor) -> str:
    """Neither the order of a dictionary's keys counts, nor whether a sequence is a list or a tuple."""
    hasher = xxhash.xxh3_128(json.dumps(settings, sort_keys=True, default=repr).encode())
    for tensor in tensors:
        hasher.update(tensor.detach().contiguous().view(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


class Fingerprint:
    """Follows a module whose weights may be loaded, frozen or thawed during a run.

    Args:
        module: its parts are listed once, since walking them at each step would cost more than reading features.
        settings: its config.
    """

    def __init__(self, module: nn.Module, settings: Any) -> None:
        self._parameters = list(module.parameters())
        self._weights = [*self._parameters, *module.buffers()]
        self._varying = [
            layer for layer in module.modules() if any(kind in type(layer).__name__ for kind in _VARY_IN_TRAINING)
        ]
        # Words and numbers only: a whole `repr` would show the order of a config's keys, and its brackets.
        layers = [(type(layer).__name__, re.findall(r"[\w.-]+", layer.extra_repr())) for layer in module.modules()]
        self._architecture = digest([settings, layers, torch.__version__])
        self.reset()

    def reset(self) -> None:
        """Read the weights again at the next use. A write through `.data` leaves no other trace."""
        self._state: tuple[Any, ...] = ()

    def is_frozen(self) -> bool:
        """Whether the module neither learns nor draws random numbers."""
        frozen = {parameter.requires_grad for parameter in self._parameters} == {False}
        return frozen and not any(layer.training and getattr(layer, "p", 1) for layer in self._varying)

    def current(self) -> str:
        """The digest of its settings, layers, weights and precision."""
        dtype = compute_dtype(self._weights[0])
        state = (dtype, *((weight.data_ptr(), weight._version) for weight in self._weights))
        if state != self._state:
            self._state, self._digest = state, digest([self._architecture, dtype], *self._weights)
        return self._digest
