"""Reading a trained model, and writing a checkpoint made from it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.runner import CheckpointLoader

from mmdet_gbd.checkpoints.loading import load_model
from mmdet_gbd.checkpoints.verification import verify_classes
from mmdet_gbd.compat.checkpoints import read_checkpoint, weights_of
from mmdet_gbd.errors import GBDError
from mmdet_gbd.outputs import check_output, write_output


def read_trained(source: str) -> dict[str, Any]:
    """A checkpoint file or URL without what only training needs, with its weights under `state_dict`."""
    checkpoint = CheckpointLoader.load_checkpoint(source, map_location="cpu", logger="current")
    return {key: checkpoint[key] for key in ("meta", "low_rank") if key in checkpoint} | {
        "state_dict": weights_of(checkpoint)
    }


def load_for_classes(cfg: Config, checkpoint: str, classes: Sequence[str]) -> Any:
    """`load_model` on the default device, for a checkpoint that must have been made for `classes`."""
    model = load_model(cfg, checkpoint)
    verify_classes(checkpoint, model.dataset_meta["classes"], classes)
    return model.to(get_device())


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
