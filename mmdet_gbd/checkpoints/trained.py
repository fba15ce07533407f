"""Making one checkpoint from another, as `svd`, `svm` and `publish` do."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.state_dicts import weights_of
from mmdet_gbd.outputs import check_output, write_output


def read_trained(source: str) -> dict[str, Any]:
    """A checkpoint file or URL without what only training needs, with its weights under `state_dict`."""
    checkpoint = read_checkpoint(source)
    kept = {key: checkpoint[key] for key in ("meta", "low_rank") if key in checkpoint}
    return kept | {"state_dict": weights_of(checkpoint)}


def check_destination(out: str | Path, inputs: Sequence[str | Path], suffix: str = ".pth") -> None:
    """Refuse, before the work is done, an `out` that could not be read back, is an input, or is part of a run."""
    if Path(out).suffix != suffix:
        raise GBDError(f"{out}: the new checkpoint's name must end in {suffix}.")
    check_output(out, inputs)
    if suffix == ".pth" and _has_training_state(out):
        raise GBDError(f"{out}: this is a training checkpoint, which would be lost to its run. Choose another name.")


def _has_training_state(path: str | Path) -> bool:
    try:
        return not read_checkpoint(path).keys().isdisjoint(("optimizer", "message_hub"))
    except GBDError:
        return False


def write_trained(checkpoint: Mapping[str, Any], out: str | Path) -> None:
    with write_output(out) as scratch, scratch.open("wb") as file:
        torch.save(checkpoint, file)
