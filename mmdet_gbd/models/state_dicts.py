"""Taking the weights out of a checkpoint, and comparing them with a model's."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor


def weights_of(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    """The state dict of a checkpoint, without the prefix that a distributed wrapper adds."""
    return {key.removeprefix("module."): value for key, value in checkpoint.get("state_dict", checkpoint).items()}


def mismatches(wanted: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> str:
    """Say which of the `wanted` tensors `given` lacks or holds in another shape; empty if none."""
    problems = [
        f"{key} is missing" if key not in given else f"{key} is {tuple(given[key].shape)}, not {tuple(value.shape)}"
        for key, value in wanted.items()
        if not key.endswith("num_batches_tracked") and (key not in given or given[key].shape != value.shape)
    ]
    return "; ".join(problems[:3]) + (f"; and {len(problems) - 3} more" if len(problems) > 3 else "")
