"""Putting an exported detector in the place of a config's model, so that the same runner and metrics score it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.models.utils import samplelist_boxtype2tensor
from mmdet.registry import HOOKS, MODELS
from mmdet.structures import SampleList
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.logging import print_log
from mmengine.model import BaseModel
from mmengine.runner import Runner
from torch import Tensor

from mmdet_gbd.checkpoints.architecture import score_masks
from mmdet_gbd.checkpoints.verification import verify_classes
from mmdet_gbd.compat.config_files import overrides_of
from mmdet_gbd.datasets.configs import config_classes
from mmdet_gbd.datasets.fitted import FITTED, limits_of, score_every_detection
from mmdet_gbd.deploy.onnx_file import read_onnx
from mmdet_gbd.deploy.onnx_network import OnnxNetwork, refuse_options
from mmdet_gbd.engine.other_classes import Relabelling
from mmdet_gbd.engine.tiled_scoring import as_instances, whole_picture_loader
from mmdet_gbd.engine.tta import wants_tta
from mmdet_gbd.errors import GBDError
from mmdet_gbd.inference.predictor import Predictor
from mmdet_gbd.tiling import Found


@MODELS.register_module()
class ExportedDetector(BaseModel):
    """Detects with an ONNX `file` in whole pictures, as `detect` does, and gives the labels of the data's `classes`."""

    def __init__(self, file: str, classes: Sequence[str], tile: int | None = None) -> None:
        super().__init__()
        self.predictor = Predictor(OnnxNetwork(file), tile)
        self.relabelling = Relabelling(self.predictor.classes, classes)
        if self.relabelling.applies:
            self.register_forward_hook(self.relabelling)
        else:
            verify_classes(file, self.predictor.classes, classes)

    def forward(self, inputs: Sequence[Tensor], data_samples: SampleList, mode: str = "predict") -> SampleList:  # type: ignore[override]
        samplelist_boxtype2tensor(data_samples)
        for image, sample in zip(inputs, data_samples, strict=True):
            pixels = np.ascontiguousarray(image.permute(1, 2, 0).numpy(), np.uint8)
            found = self.predictor.detect(pixels, 0, sample.get("img_path"))
            sample.pred_instances = as_instances(Found(found.boxes, found.scores, found.labels, found.masks))
        return data_samples


@HOOKS.register_module()
class NameExportedHook(Hook):
    """Has the log and the report say what is scored. Any earlier, the runner would load the file as a checkpoint."""

    def before_test(self, runner: Runner) -> None:
        model: Any = runner.model
        runner.cfg.load_from = model.predictor.network.name
        print_log(f"{runner.cfg.load_from} runs in ONNX Runtime, in the precision that it was exported in.", "current")
        if model.relabelling.applies:
            print_log(str(model.relabelling), "current")


def use_exported_detector(cfg: Config, file: str) -> None:
    """Change `cfg` in place to test `file`. Its test data and metrics stay; its resizing and proposals go."""
    if not cfg.get("test_dataloader"):
        raise GBDError(f"{cfg.filename}: the config has no test_dataloader to score {file} on.")
    unused = {f"--cfg-options {key}": True for key in overrides_of(cfg) if key.partition(".")[0] == "model"}
    distributed = cfg.get("launcher", "none") != "none"
    refuse_options(file, cfg.get("device"), {**unused, "--tta": wants_tta(cfg), "--launcher": distributed})
    tile = limits.tile if (limits := limits_of(cfg)) else None
    cfg.model = {"type": "ExportedDetector", "file": file, "classes": config_classes(cfg, "test"), "tile": tile}
    cfg.test_dataloader = whole_picture_loader(cfg, "test")
    cfg.custom_hooks = [{"type": "NameExportedHook"}]  # The config's own are for its PyTorch model.
    cfg.device, cfg.load_from = "cpu", None
    for key in ("fit_to_data", FITTED, "proposals"):
        cfg.pop(key, None)
    cfg.test_cfg.pop("fp16", None)
    score_every_detection(cfg)  # Which changes nothing unless the file gives a picture more than COCO's 100
    score_masks(cfg, read_onnx(file).has_masks)
