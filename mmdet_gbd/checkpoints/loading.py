"""A trained model from a config and a checkpoint, with no need for its data or for the network."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope
from mmengine.runner import CheckpointLoader

from mmdet_gbd.checkpoints.verification import verify_checkpoint
from mmdet_gbd.compat.checkpoints import read_checkpoint, weights_of
from mmdet_gbd.datasets.base import class_names
from mmdet_gbd.datasets.configs import class_counts, config_classes, find_steps
from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.low_rank import use_factors
from mmdet_gbd.models.precision import keep_geometry_in_float32
from mmdet_gbd.proposals.prepare import apply_source
from mmdet_gbd.proposals.source import Settings


def load_model(cfg: Config, weights: str | Path) -> Any:
    """Build `cfg.model` for the checkpoint's classes and load it. `cfg` is changed in place to match.

    As from MMDetection's `init_detector`, the model is in evaluation mode and has `cfg` and `dataset_meta`.
    """
    name = str(weights)
    checkpoint = CheckpointLoader.load_checkpoint(name, "cpu") if "://" in name else read_checkpoint(name)
    meta = checkpoint.get("meta") or {}
    classes = class_names(meta.get("dataset_meta") or {}) or config_classes(cfg, "test")
    if not classes:
        raise GBDError(f"{name}: it has no class names, and the config's test dataset has no metainfo.classes.")
    if not cfg.get("model"):
        raise GBDError(f"{cfg.filename}: the config has no model.")
    for _, head in class_counts(cfg.model):
        head["num_classes"] = len(classes)
    if cfg.model.get("backbone", {}).get("pretrained") is True:  # Some wrappers of timm download while being built.
        cfg.model.backbone.pretrained = False
    _propose_as_in_training(cfg, str(meta.get("cfg", "")), name)

    with DefaultScope.overwrite_default_scope(cfg.get("default_scope") or "mmdet"):
        model = revert_sync_batchnorm(MODELS.build(cfg.model))
    verify_checkpoint(checkpoint, name, model, classes)
    unused = model.load_state_dict(weights_of(checkpoint), strict=False).unexpected_keys
    # Boxes come out right without the screen or a mask head, but not without any other part of the RoI head.
    if lost := [key for key in unused if key.startswith("roi_head.") and "screen" not in key and "mask" not in key]:
        raise GBDError(f"{name}: does not fit the config's model, which has no place for {lost[0]}.")
    use_factors(model, checkpoint, name)
    keep_geometry_in_float32(model)
    model.cfg, model.dataset_meta = cfg, {"classes": classes}
    return model.eval()


def _propose_as_in_training(cfg: Config, dumped: str, name: str) -> None:
    """Where the config does not say how to make proposals, take the `proposals` entry that the checkpoint recorded."""
    steps = list(find_steps(cfg.get("test_dataloader")))
    if steps and not cfg.get("proposals") and not steps[0].get("source") and (entry := _recorded_entry(dumped)):
        settings = Settings.parse(entry)
        if settings.method == "rpn":  # A config is a program, so only the user may name one.
            raise GBDError(
                f"{name}: trained on the proposals of an RPN, and the config names none. Add: --cfg-options "
                f"proposals.config={settings.config} proposals.checkpoint={settings.checkpoint}"
            )
        cfg.proposals = {**entry, "store": None} if settings.method else entry
    apply_source(cfg)


def _recorded_entry(dumped: str) -> Mapping[str, Any]:
    """Read `proposals = dict(...)` out of a dumped config's text, without running any of it."""
    try:
        for statement in ast.parse(dumped).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id="proposals")], value=ast.Call(keywords=keywords)):
                    return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
    except (SyntaxError, ValueError):
        pass  # MMEngine does not promise that a dump is valid Python.
    return {}
