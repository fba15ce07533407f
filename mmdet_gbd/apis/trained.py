"""Reading a trained model, and writing a checkpoint made from it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.runner import CheckpointLoader

from mmdet_gbd.apis.loading import load_model
from mmdet_gbd.compat.checkpoints import weights_of
from mmdet_gbd.engine.hooks import verify_classes
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import atomic_write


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


def check_destination(out: str | Path, source: str, suffix: str = ".pth") -> None:
    """Refuse, before the work is done, an `out` that could not be read back or would replace `source`."""
    if Path(out).suffix != suffix:
        raise GBDError(f"{out}: the new checkpoint's name must end in {suffix}.")
    if Path(out).resolve() == Path(source).expanduser().resolve():
        raise GBDError(f"{out}: this is the trained checkpoint, which would be lost. Choose another name.")


def write_trained(checkpoint: Mapping[str, Any], out: str | Path) -> None:
    with atomic_write(out) as scratch, scratch.open("wb") as file:
        torch.save(checkpoint, file)
