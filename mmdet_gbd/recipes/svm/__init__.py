"""R-CNN's last stage: a linear SVM and a ridge box regressor for each class, on a trained model's region features.

Both are linear, so they replace the rows of `fc_cls` and `fc_reg`, and the result is a checkpoint for the same config.
"""

import copy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.models.roi_heads import StandardRoIHead
from mmengine.config import Config
from torch import Tensor, nn

from mmdet_gbd.checkpoints.loading import load_for_classes
from mmdet_gbd.checkpoints.trained import check_destination, read_trained, write_trained
from mmdet_gbd.datasets import check_config
from mmdet_gbd.datasets.fitted import tile_size
from mmdet_gbd.errors import GBDError
from mmdet_gbd.models import GBDRoIHead
from mmdet_gbd.proposals.source import Settings
from mmdet_gbd.recipes.svm.fitting import fit_ridge, fit_svm
from mmdet_gbd.recipes.svm.samples import Regions, collect_regions

_CLOSE_IOU = 0.6  # R-CNN learns to move only the boxes that are this close to an object.
_FEWEST_CLOSE = 10


class ClassFit(NamedTuple):
    """What a class's SVM and regressor were fitted on. 0 means too little, and that the trained one was kept."""

    name: str
    objects: int
    close: int


def refit(cfg: Config, checkpoint: str, out: str | Path, images: int = 2000, cost: float = 1e-4) -> list[ClassFit]:
    """Fit on at most `images` of the config's training images, with `cost` as the SVMs' C, and write to `out`."""
    if images < 1 or not cost > 0:
        raise GBDError(f"Expected a positive --images and --cost, got {images} and {cost}.")
    rpn = Settings.parse(cfg.get("proposals")).checkpoint
    check_destination(out, [checkpoint, rpn] if rpn else [checkpoint])
    content = read_trained(checkpoint)
    classes = check_config(cfg, ("train",)).classes
    cfg = copy.deepcopy(cfg)
    model = load_for_classes(cfg, checkpoint, classes)
    if tile_size(cfg):
        raise GBDError(f"{checkpoint}: trained on tiles, and svm fits on whole pictures only.")
    head = _last_stage(model, cfg.filename)
    regions = collect_regions(cfg, model, images)
    cls_rows, reg_rows = _rows(head.fc_cls), _rows(head.fc_reg).reshape(len(classes), 4, -1)
    cls_rows -= cls_rows[-1].copy()  # The same softmax, with each class's log-odds against a background logit of 0.
    fits = [
        ClassFit(name, _refit_classifier(cls_rows, regions, label, cost), _refit_regressor(reg_rows, regions, label))
        for label, name in enumerate(classes)
    ]
    for name, rows in (("fc_cls", cls_rows), ("fc_reg", reg_rows.reshape(4 * len(classes), -1))):
        for part, values in (("weight", rows[:, :-1]), ("bias", rows[:, -1])):
            content["state_dict"][f"roi_head.bbox_head.{name}.{part}"] = torch.tensor(values)
    write_trained(content, out)
    return fits


def _last_stage(model: nn.Module, config: str) -> Any:
    roi_head: Any = getattr(model, "roi_head", None)
    if type(roi_head) in (StandardRoIHead, GBDRoIHead):
        head = roi_head.bbox_head
        linear = all(type(getattr(head, name, None)) is nn.Linear for name in ("fc_cls", "fc_reg"))
        if linear and not head.custom_cls_channels and not head.reg_class_agnostic:
            return head
    raise GBDError(
        f"{config}: svm needs a StandardRoIHead or a GBDRoIHead that ends in one linear softmax classifier and "
        "per-class regression. A cascade and the GBD drop-in mix several."
    )


def _rows(layer: nn.Linear) -> np.ndarray:
    """A row for each output: its weights, then its bias."""
    bias: Tensor = layer.bias
    return torch.cat([layer.weight, bias[:, None]], dim=1).detach().float().cpu().numpy()


def _refit_classifier(cls_rows: np.ndarray, regions: Regions, label: int, cost: float) -> int:
    objects = regions.is_object & (regions.labels == label)
    row = fit_svm(regions.cls_features, objects, regions.overlaps[:, label], cls_rows[label], cost)
    if row is None:
        return 0
    cls_rows[label] = row
    return int(objects.sum())


def _refit_regressor(reg_rows: np.ndarray, regions: Regions, label: int) -> int:
    close = (regions.labels == label) & (regions.best_iou >= _CLOSE_IOU)
    if (close & ~regions.is_object).sum() < _FEWEST_CLOSE:
        return 0
    reg_rows[label] = fit_ridge(regions.reg_features[close], regions.deltas[close], reg_rows[label])
    return int(close.sum())
