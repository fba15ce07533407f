"""Proposals from the region proposal network of an RPN or two-stage checkpoint."""

import functools
import os
import re

import numpy as np
import torch
from mmdet.models import TwoStageDetector
from mmdet.utils import get_test_pipeline_cfg
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.device import get_device
from mmengine.registry import DefaultScope

from mmdet_gbd.checkpoints.loading import build_model
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.compat.config_files import read_config
from mmdet_gbd.datasets.fitted import fitted_in
from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.state_dicts import weights_of
from mmdet_gbd.proposals.store import file_key


class RPNGenerator:
    """Call it on a BGR image to get the best `count` boxes. The first call builds the network."""

    def __init__(self, config: str, checkpoint: str, count: int) -> None:
        cfg = read_config(config)
        try:
            model, pipeline = cfg.model.to_dict(), get_test_pipeline_cfg(cfg)
        except Exception as error:  # A config of another shape can raise anything.
            raise GBDError(f"{config}: not a config with a model and a test pipeline ({error}).") from error
        if not model.get("rpn_head"):
            raise GBDError(
                f"{config}: the model has no rpn_head. Name an RPN or two-stage config, such as Faster R-CNN."
            )
        # Without the second stage, the checkpoint's classes do not matter.
        self._model = {key: model.get(key) for key in ("backbone", "neck", "rpn_head", "data_preprocessor")}
        test_cfg = model["test_cfg"]["rpn"]
        self._model["test_cfg"] = {"rpn": test_cfg | {"max_per_img": count, "nms_pre": max(count, 3000)}}
        steps = [dict(step) for step in pipeline[1:] if not str(step["type"]).endswith("LoadAnnotations")]
        self._steps = [{"type": "mmdet.LoadImageFromNDArray"}, *steps]
        self._checkpoint = os.path.expanduser(checkpoint)
        self._fitted = fitted_in(cfg, config)
        self.identity = ["rpn", file_key(self._checkpoint), self._model, self._steps]

    @functools.cached_property
    def _network(self) -> tuple[TwoStageDetector, Compose]:
        checkpoint = read_checkpoint(self._checkpoint)
        if (fitted := fitted_in(checkpoint.get("meta"), self._checkpoint)) and (fitted.tile or fitted != self._fitted):
            raise GBDError(
                f"{self._checkpoint}: trained with fit_to_data. Its RPN gives proposals only under the config that was "
                "saved in its work folder, and only if it uses no tiles."
            )
        weights = {
            re.sub(r"^bbox_head\.", "rpn_head.", key): value  # MMDetection's `RPN` detector has the first name.
            for key, value in weights_of(checkpoint).items()
            if not key.startswith("roi_head.")
        }
        cfg = Config({"model": self._model | {"type": "TwoStageDetector"}})
        # Building draws random numbers, which must not shift those of the run that asks for proposals.
        with DefaultScope.overwrite_default_scope("mmdet"), torch.random.fork_rng(devices=[]):
            model, pipeline = build_model(cfg, weights, self._checkpoint), Compose(self._steps)
        # A forked loader worker cannot start CUDA.
        if get_device() == "cuda" and torch.utils.data.get_worker_info() is None:
            model.cuda()
        return model, pipeline

    @torch.no_grad()
    def __call__(self, image_bgr: np.ndarray) -> np.ndarray:
        model, pipeline = self._network
        packed = pipeline({"img": image_bgr, "img_id": 0})
        batch = model.data_preprocessor({key: [value] for key, value in packed.items()}, False)
        (found,) = model.rpn_head.predict(model.extract_feat(batch["inputs"]), batch["data_samples"], rescale=True)
        return found.bboxes[found.scores.argsort(descending=True, stable=True)].float().cpu().numpy()
