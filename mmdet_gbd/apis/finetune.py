"""From a folder of labelled pictures to a model file, with no config."""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmdet_gbd.apis.config import finetune_config, load_config
from mmdet_gbd.checkpoints.architecture import architecture_of
from mmdet_gbd.errors import GBDError


def config_for_folder(
    data: str | Path,
    weights: str | Path | None = None,
    minutes: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> Config:
    """The config with which `train` fine-tunes on a folder, and writes `best.safetensors` to `work_dirs/FOLDER_NAME`.

    Args:
        data: a COCO, VOC, YOLO or LabelMe folder.
        weights: a `best.safetensors` to start from, instead of the shipped detector.
        minutes: a budget for the whole run.
        options: config overrides by dotted key.
    """
    if minutes is not None and not 0 < minutes < math.inf:
        raise GBDError(f"--minutes {minutes}: expected a number above 0.")
    start = time.monotonic()
    cfg = load_config(finetune_config(weights), options, data)
    if not cfg.get("train_dataloader"):
        raise GBDError(f"{data}: it has no pictures to train on, only a val or test split.")
    cfg.setdefault("work_dir", str(Path("work_dirs", Path(data).expanduser().resolve().name)))
    cfg.custom_hooks = [*cfg.get("custom_hooks", []), {"type": "BestModelHook", "architecture": architecture_of(cfg)}]
    if minutes is not None:
        cfg.train_cfg.minutes = minutes - (time.monotonic() - start) / 60
    return cfg
