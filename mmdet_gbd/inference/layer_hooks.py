"""Watching and changing a model's layers for the length of a `with` block."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn


@contextmanager
def forward_hooks(layers: Iterable[nn.Module], hook: Callable[..., Tensor | None]) -> Iterator[None]:
    """Call `hook(layer, inputs, output)` after each layer. A tensor that it returns replaces the output."""
    with ExitStack() as handles:
        for layer in layers:
            handles.enter_context(layer.register_forward_hook(hook))
        yield


@contextmanager
def recorded_inputs(layers: Iterable[nn.Module]) -> Iterator[Mapping[nn.Module, list[Tensor]]]:
    """Collect each layer's input at every call. The layers are in the order of their first calls."""
    recorded: dict[nn.Module, list[Tensor]] = defaultdict(list)
    with forward_hooks(layers, lambda layer, inputs, _: recorded[layer].append(inputs[0])):
        yield recorded
