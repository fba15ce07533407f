"""Giving the recipe of `train --data` a mask branch, and taking it away."""

from typing import Any

from mmdet.registry import HOOKS, OPTIM_WRAPPER_CONSTRUCTORS
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.optim import DefaultOptimWrapperConstructor
from mmengine.runner import Runner
from torch import nn

from mmdet_gbd.checkpoints.architecture import has_mask_head, match_metrics_to_model
from mmdet_gbd.compat.config_files import read_config
from mmdet_gbd.datasets.configs import leaf_datasets, type_name
from mmdet_gbd.datasets.mask_loading import LoadMaskAnnotations
from mmdet_gbd.engine.ranks import bare_model
from mmdet_gbd.errors import GBDError

_BRANCH = "common/mask_branch.py"
_LOADER = LoadMaskAnnotations.__name__
_WEIGHTS = "roi_head.mask_head."
_FIRST_LOGITS = 0.1  # MMDetection scales this layer by its number of outputs, so with one it starts far too sure.


def add_mask_branch(cfg: Config) -> None:
    """Change the model, the train pipeline, the metrics and the optimiser in place. A model's own branch stays."""
    branch = read_config(_BRANCH).to_dict()
    if has_mask_head(cfg):
        cfg.merge_from_dict({"optim_wrapper": branch["optim_wrapper"]})
        return
    cfg.merge_from_dict(branch)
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


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class MaskRateConstructor(DefaultOptimWrapperConstructor):
    """Multiplies the mask head's rate by `paramwise_cfg.mask_lr_mult`.

    MMEngine's `custom_keys` would make a group of each weight, and print a warning for each frozen one.
    """

    def add_params(self, params: list[dict], module: nn.Module, *args: Any, **kwargs: Any) -> None:
        groups: dict[float, list[nn.Parameter]] = {}
        for name, weight in module.named_parameters():
            groups.setdefault(self.paramwise_cfg["mask_lr_mult"] if name.startswith(_WEIGHTS) else 1, []).append(weight)
        params += [{"params": weights, "lr": self.base_lr * factor} for factor, weights in groups.items()]


@HOOKS.register_module()
class MaskBranchHook(Hook):
    """Fits the starting checkpoint to a model that has gained or lost its mask branch. A resumed one must not have."""

    priority = "ABOVE_NORMAL"

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        weights, ours = checkpoint.get("state_dict", checkpoint), bare_model(runner).state_dict()
        had, has = ([key for key in some if key.startswith(_WEIGHTS)] for some in (weights, ours))
        if bool(had) == bool(has):
            return
        if runner.cfg.resume:
            remedy = "pass" if had else "leave out"
            raise GBDError(
                f"{runner.cfg.load_from}: its run has {'' if had else 'no '}masks, so {remedy} --masks to resume it."
            )
        for key in had:
            del weights[key]
        weights.update({key: ours[key] * _FIRST_LOGITS if "conv_logits" in key else ours[key] for key in has})
