"""Reading a trained model, and writing a checkpoint made from it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.runner import CheckpointLoader

from mmdet_gbd.apis.loading import load_model
from mmdet_gbd.engine import verify_checkpoint
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import atomic_write


def read_trained(source: str) -> dict[str, Any]:
    """A checkpoint file or URL without what only training needs, with its weights under `state_dict`."""
    checkpoint = CheckpointLoader.load_checkpoint(source, map_location="cpu", logger="current")
    weights = {key.removeprefix("module."): value for key, value in checkpoint.get("state_dict", checkpoint).items()}
    return {key: checkpoint[key] for key in ("meta", "low_rank") if key in checkpoint} | {"state_dict": weights}


def load_for_classes(cfg: Config, checkpoint: str, classes: Sequence[str]) -> Any:
    """`load_model` on the default device, for a checkpoint that must have been made for `classes`."""
    model = load_model(cfg, checkpoint)
    loaded = {"meta": {"dataset_meta": model.dataset_meta}, "state_dict": model.state_dict()}
    verify_checkpoint(loaded, checkpoint, model, classes)
    return model.to(get_device())


def check_destination(out: str | Path, source: str) -> None:
    """Refuse, before the work is done, an `out` that could not be read back or would replace `source`."""
    if Path(out).suffix != ".pth":
        raise GBDError(f"{out}: the new checkpoint's name must end in .pth.")
    if Path(out).resolve() == Path(source).expanduser().resolve():
        raise GBDError(f"{out}: this is the trained checkpoint, which would be lost. Choose another name.")


def write_trained(checkpoint: Mapping[str, Any], out: str | Path) -> None:
    with atomic_write(out) as scratch, scratch.open("wb") as file:
        torch.save(checkpoint, file)
