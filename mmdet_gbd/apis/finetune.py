"""From a folder of labelled pictures to a model file, with no config."""

import math
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmdet_gbd.apis.config import finetune_config, load_config
from mmdet_gbd.checkpoints.architecture import architecture_of, has_mask_head
from mmdet_gbd.datasets.check import read_dataset
from mmdet_gbd.datasets.configs import leaf_datasets
from mmdet_gbd.datasets.masks import has_outlines
from mmdet_gbd.engine.finetuning.mask_branch import add_mask_branch, remove_mask_branch
from mmdet_gbd.errors import GBDError


def config_for_folder(
    data: str | Path,
    weights: str | Path | None = None,
    minutes: float | None = None,
    options: Mapping[str, Any] | None = None,
    masks: bool = False,
) -> Config:
    """The config with which `train` fine-tunes on a folder, and writes `best.safetensors` to `work_dirs/FOLDER_NAME`.

    Args:
        data: a COCO, VOC, YOLO or LabelMe folder.
        weights: a `best.safetensors` to start from, instead of the shipped detector.
        minutes: a budget for the whole run.
        options: config overrides by dotted key.
        masks: train a mask head too. One that `weights` has is trained anyway, if the folder has masks.
    """
    if minutes is not None and not 0 < minutes < math.inf:
        raise GBDError(f"--minutes {minutes}: expected a number above 0.")
    start = time.monotonic()
    recipe = finetune_config(weights)
    if masks or has_mask_head(recipe):
        add_mask_branch(recipe)
    cfg = load_config(recipe, options, data)
    if not cfg.get("train_dataloader"):
        raise GBDError(f"{data}: it has no pictures to train on, only a val or test split.")
    if has_mask_head(cfg) and not any(has_outlines(read_dataset(one)[1]) for one in leaf_datasets(cfg, "train")):
        if masks:
            raise GBDError(
                f"{data}: its train split has only boxes. --masks needs polygons or run lengths, in COCO, YOLO or "
                "LabelMe files, or PNG files in VOC's SegmentationObject."
            )
        print(f"data: train: it has only boxes, so the new model goes without the masks of {weights}", file=sys.stderr)
        remove_mask_branch(cfg)
    cfg.setdefault("work_dir", str(Path("work_dirs", Path(data).expanduser().resolve().name)))
    hooks = [{"type": "MaskBranchHook"}, {"type": "BestModelHook", "architecture": architecture_of(cfg)}]
    cfg.custom_hooks = [*cfg.get("custom_hooks", []), *hooks]
    if minutes is not None:
        cfg.train_cfg.minutes = minutes - (time.monotonic() - start) / 60
    return cfg
