"""Giving the recipe of `train --data` a mask branch, and taking it away."""

from mmengine.config import Config

from mmdet_gbd.checkpoints.architecture import has_mask_head, match_metrics_to_model
from mmdet_gbd.compat.config_files import read_config
from mmdet_gbd.datasets.configs import leaf_datasets, type_name
from mmdet_gbd.datasets.mask_loading import LoadMaskAnnotations

_BRANCH = "common/mask_branch.py"
_LOADER = LoadMaskAnnotations.__name__


def add_mask_branch(cfg: Config) -> None:
    """Change the model, the train pipeline and the metrics in place, unless the model has a branch already."""
    if has_mask_head(cfg):
        return
    cfg.merge_from_dict(read_config(_BRANCH).to_dict())
    head, boxes = cfg.model.roi_head, cfg.model.roi_head.bbox_roi_extractor
    head.mask_head.in_channels = head.mask_roi_extractor.out_channels = boxes.get("in_channels") or boxes.out_channels
    head.mask_roi_extractor.featmap_strides = boxes.featmap_strides[:1]
    for dataset in leaf_datasets(cfg, "train"):
        steps = dataset.pipeline
        place = next(at for at, step in enumerate(steps) if type_name(step) in ("RandomCrop", "PackDetInputs"))
        dataset.pipeline = [*steps[:place], {"type": _LOADER}, *steps[place:]]
    match_metrics_to_model(cfg)


def remove_mask_branch(cfg: Config) -> None:
    for part in ("mask_roi_extractor", "mask_head"):
        cfg.model.roi_head.pop(part, None)
    for dataset in leaf_datasets(cfg, "train"):
        dataset.pipeline = [step for step in dataset.pipeline if type_name(step) != _LOADER]
    match_metrics_to_model(cfg)
