"""Reading a GBD head's gates and cutting its messages.

K contexts, from the smallest to the largest; S pooled size. Link i joins contexts i and i + 1.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from mmdet_gbd.errors import GBDError
from mmdet_gbd.inference.layer_hooks import forward_hooks
from mmdet_gbd.models import MultiContextRoIExtractor
from mmdet_gbd.ops.message_passing import MessagePassing


def find_message_passing(head: nn.Module, config: str) -> tuple[list[MessagePassing], tuple[float, ...]]:
    """The head's message passing, and the paddings of the contexts that it works on."""
    passes = [one for one in head.modules() if isinstance(one, MessagePassing)]
    if not passes or not passes[0].outward.messages or not passes[0].outward.message:
        raise GBDError(f"{config}: the model passes no messages between contexts, so there is nothing to explain.")
    for module in head.modules():
        if isinstance(module, MultiContextRoIExtractor) and module.num_contexts == len(passes[0].outward.own):
            return passes, module.paddings
    raise GBDError(f"{config}: explain needs contexts that come from a MultiContextRoIExtractor.")


def messages_cut(passes: Sequence[MessagePassing], senders: Collection[int]) -> AbstractContextManager[None]:
    """Within the `with` block, those contexts send zeros in both directions."""
    layers: list[nn.Module] = []
    for one in passes:
        last = len(one.outward.message)  # The inward chain starts at the largest context.
        layers += [layer for link, layer in enumerate(one.outward.message) if link in senders]
        layers += [layer for link, layer in enumerate(one.inward.message) if last - link in senders]
    return forward_hooks(layers, lambda _, __, sent: torch.zeros_like(sent))


@contextmanager
def recorded_gates(passes: Sequence[MessagePassing]) -> Iterator[Mapping[nn.Module, np.ndarray]]:
    """Collect how far each gate opens for one region, as an (S, S) mean over channels."""
    recorded: dict[nn.Module, np.ndarray] = {}

    def record(gate: nn.Module, _: object, logits: Tensor) -> None:
        recorded[gate] = logits.float().sigmoid().mean(dim=(0, 1)).cpu().numpy()

    with forward_hooks(
        (gate for one in passes for way in (one.outward, one.inward) for gate in way.gate or ()), record
    ):
        yield recorded


def gate_maps(
    passes: Sequence[MessagePassing], recorded: Mapping[nn.Module, np.ndarray]
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The outward and the inward gates by link, each (K - 1, S, S), averaged over stacked blocks. None if ungated."""
    if not recorded:
        return None, None
    outward = np.mean([[recorded[gate] for gate in one.outward.gate or ()] for one in passes], axis=0)
    inward = np.mean([[recorded[gate] for gate in one.inward.gate or ()] for one in passes], axis=0)
    return outward, inward[::-1]
