"""Validating and testing in tiles. The loader gives whole pictures, and the metric gets their merged detections."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet.models.utils import samplelist_boxtype2tensor
from mmdet.structures import SampleList
from mmengine.config import Config, ConfigDict
from mmengine.dataset import Compose, pseudo_collate
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.structures import InstanceData
from torch import nn

from mmdet_gbd.datasets.configs import find_steps, leaf_datasets, type_name
from mmdet_gbd.datasets.fitted import anchors_of, input_size, tile_size
from mmdet_gbd.datasets.masks import run_lengths_of_patch
from mmdet_gbd.datasets.pipelines import steps_for_pixels
from mmdet_gbd.engine.tta import wants_tta
from mmdet_gbd.errors import GBDError
from mmdet_gbd.evaluation.coco import RUN_LENGTHS
from mmdet_gbd.tiling import Found, PatchMasks, detect_in_tiles


def check_tiled_run(cfg: Config, split: str) -> None:
    anchors_of(cfg)
    remedy = "To run on whole pictures, pass --cfg-options fit_to_data.tile=0"
    loaders = find_steps(cfg.get("train_dataloader"), "LoadAnnotations")
    if split == "train" and any(loader.get("with_mask") for loader in loaders):
        raise GBDError(f"{cfg.filename}: in tiles, masks need LoadMaskAnnotations in place of with_mask. {remedy}")
    if split == "test" and wants_tta(cfg):
        raise GBDError(f"{cfg.filename}: --tta does not work in tiles, which this model uses. {remedy}")


def whole_picture_loader(cfg: Config, split: str) -> ConfigDict:
    """A copy of the split's loader that only loads and packs."""
    key = f"{split}_dataloader"
    loader = copy.deepcopy(cfg[key])
    for leaf in leaf_datasets({key: loader}, split):
        load, *steps, pack = leaf["pipeline"]
        leaf["pipeline"] = [load, *(step for step in steps if type_name(step).endswith("Annotations")), pack]
    return loader


def as_found(instances: InstanceData) -> Found:
    boxes, scores = (values.float().cpu().numpy() for values in (instances.bboxes, instances.scores))
    masks = instances.masks.cpu().numpy() if "masks" in instances else None
    return Found(boxes, scores, instances.labels.cpu().numpy(), masks)


def as_instances(found: Found) -> InstanceData:
    boxes, scores, labels = map(torch.from_numpy, found[:3])
    instances, masks = InstanceData(bboxes=boxes, scores=scores, labels=labels), found.masks
    if isinstance(masks, PatchMasks):  # As large as the picture, they could fill the memory.
        encoded = [run_lengths_of_patch(*masks.patch(row), *masks.shape[1:]) for row in range(len(masks))]
        instances[RUN_LENGTHS] = encoded
    elif masks is not None:
        instances.masks = torch.from_numpy(masks)
    return instances


class TiledModel(nn.Module):
    """Gives `model` the tiles of a batch from `whole_picture_loader`."""

    def __init__(self, model: Any, cfg: Config, split: str) -> None:
        super().__init__()
        self.model, self.tile, self.size = model, tile_size(cfg), input_size(cfg) or ()
        self.pipeline = Compose(steps_for_pixels(next(leaf_datasets(cfg, split))["pipeline"], cfg))

    def test_step(self, batch: dict[str, Any]) -> SampleList:
        samples = batch["data_samples"]
        samplelist_boxtype2tensor(samples)
        for image, sample in zip(batch["inputs"], samples, strict=True):
            found = detect_in_tiles(self._detect, image.permute(1, 2, 0).numpy(), self.tile, self.size)
            sample.pred_instances = as_instances(found)
        return samples

    val_step = test_step

    def _detect(self, pixels: np.ndarray) -> Found:
        (sample,) = self.model.test_step(pseudo_collate([self.pipeline({"img": pixels, "img_id": 0})]))
        return as_found(sample.pred_instances)


class TilesHook(Hook):
    """Runs the model in tiles on the batches of `whole_picture_loader`. Between steps, hooks see the model itself."""

    def before_val_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        runner.model = TiledModel(runner.model, runner.cfg, "val")

    def before_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        runner.model = TiledModel(runner.model, runner.cfg, "test")

    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Sequence | None = None
    ) -> None:
        runner.model = runner.model.model

    after_test_iter = after_val_iter
