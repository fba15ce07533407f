"""A trained model from a config and a checkpoint, with no need for its data or for the network."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope

from mmdet_gbd.checkpoints.published import SCORE_THR
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.checkpoints.recorded_proposals import propose_as_in_training
from mmdet_gbd.checkpoints.verification import verify_checkpoint, verify_classes
from mmdet_gbd.datasets.base import class_names
from mmdet_gbd.datasets.configs import class_counts, config_classes
from mmdet_gbd.datasets.fitted import recall_fitted
from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.low_rank import use_factors
from mmdet_gbd.models.precision import keep_geometry_in_float32
from mmdet_gbd.models.state_dicts import weights_of


def build_model(cfg: Config, checkpoint: Mapping[str, Any], name: str) -> Any:
    """`cfg.model` in evaluation mode, with the weights of the checkpoint `name`, which must fit it."""
    if cfg.model.get("backbone", {}).get("pretrained") is True:  # Some wrappers of timm download while being built.
        cfg.model.backbone.pretrained = False
    if cfg.model.get("backbone", {}).get("update_rank"):  # The updates are added to the weights once, for speed.
        cfg.model.backbone.update_rank = 0
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope") or "mmdet"):
        model = revert_sync_batchnorm(MODELS.build(cfg.model))
    verify_checkpoint(checkpoint, name, model, classes=())
    unused = model.load_state_dict(weights_of(checkpoint), strict=False).unexpected_keys
    # Boxes come out right without the screen or a mask head, but not without any other part of the RoI head.
    if lost := [key for key in unused if key.startswith("roi_head.") and "screen" not in key and "mask" not in key]:
        raise GBDError(f"{name}: does not fit the config's model, which has no place for {lost[0]}.")
    use_factors(model, checkpoint, name)
    keep_geometry_in_float32(model)
    return model.eval()


def load_model(cfg: Config, weights: str | Path) -> Any:
    """Read a checkpoint, change `cfg` in place to its classes, proposals and fitted settings, and build the model.

    `cfg` comes from `load_config`. As from MMDetection's `init_detector`, the model has `cfg` and `dataset_meta`.
    Its `score_thr` is the checkpoint's, or None.
    """
    name, checkpoint = str(weights), read_checkpoint(weights)
    meta = checkpoint.get("meta") or {}
    classes = class_names(meta.get("dataset_meta") or {}) or config_classes(cfg, "test")
    if not classes:
        raise GBDError(f"{name}: it has no class names, and the config's test dataset has no metainfo.classes.")
    if not cfg.get("model"):
        raise GBDError(f"{cfg.filename}: the config has no model.")
    for _, head in class_counts(cfg.model):
        head["num_classes"] = len(classes)
    propose_as_in_training(cfg, meta, name)
    recall_fitted(cfg, meta, name)
    model = build_model(cfg, checkpoint, name)
    model.cfg, model.dataset_meta, model.score_thr = cfg, {"classes": classes}, meta.get(SCORE_THR)
    return model


def load_for_classes(cfg: Config, checkpoint: str, classes: Sequence[str]) -> Any:
    """`load_model` on the default device, for a checkpoint that must have been made for `classes`."""
    model = load_model(cfg, checkpoint)
    verify_classes(checkpoint, model.dataset_meta["classes"], classes)
    return model.to(get_device())
