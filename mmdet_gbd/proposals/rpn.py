"""Proposals from the region proposal network of an RPN or two-stage checkpoint."""

import functools
import os

import numpy as np
import torch
from mmdet.models import TwoStageDetector
from mmdet.registry import MODELS
from mmdet.utils import get_test_pipeline_cfg
from mmengine.config import ConfigDict
from mmengine.dataset import Compose
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope

from mmdet_gbd.compat.checkpoints import read_checkpoint, weights_of
from mmdet_gbd.compat.config_files import read_config
from mmdet_gbd.errors import GBDError
from mmdet_gbd.proposals.store import file_key


class RPNGenerator:
    """Calls give a BGR image's best `count` boxes. The network is built on the first one."""

    def __init__(self, config: str, checkpoint: str, count: int) -> None:
        cfg = read_config(config)
        try:
            model, pipeline = cfg.model.to_dict(), get_test_pipeline_cfg(cfg)
        except Exception as error:  # Its entries can be anything.
            raise GBDError(f"{config}: not a config with a model and a test pipeline ({error}).") from error
        if not model.get("rpn_head"):
            raise GBDError(
                f"{config}: the model has no rpn_head. Name an RPN or two-stage config, such as Faster R-CNN."
            )
        # Without the second stage, the checkpoint's classes do not matter.
        self._model = {key: model.get(key) for key in ("backbone", "neck", "rpn_head", "data_preprocessor")}
        if model["backbone"].get("pretrained") is True:  # timm would download weights only to have them replaced.
            model["backbone"]["pretrained"] = False
        test_cfg = model["test_cfg"]["rpn"]
        self._model["test_cfg"] = {"rpn": test_cfg | {"max_per_img": count, "nms_pre": max(count, 3000)}}
        steps = [dict(step) for step in pipeline[1:] if not str(step["type"]).endswith("LoadAnnotations")]
        self._steps = [{"type": "mmdet.LoadImageFromNDArray"}, *steps]
        self._checkpoint = os.path.expanduser(checkpoint)
        self.identity = ["rpn", file_key(self._checkpoint), self._model, self._steps]

    @functools.cached_property
    def _network(self) -> tuple[TwoStageDetector, Compose]:
        with DefaultScope.overwrite_default_scope("mmdet"), torch.random.fork_rng(devices=[]):
            model = revert_sync_batchnorm(MODELS.build(ConfigDict(self._model, type="TwoStageDetector")))
            pipeline = Compose(self._steps)
        weights = weights_of(read_checkpoint(self._checkpoint))
        try:  # A two-stage detector also accepts an RPN detector's names.
            missing = model.load_state_dict(weights, strict=False).missing_keys
        except RuntimeError as error:
            missing = [str(error).splitlines()[1].strip()]
        if missing:
            raise GBDError(f"{self._checkpoint}: the weights do not fit the proposal config's network: {missing[0]}")
        # A forked loader worker cannot start CUDA.
        if get_device() == "cuda" and torch.utils.data.get_worker_info() is None:
            model.cuda()
        return model.eval(), pipeline

    @torch.no_grad()
    def __call__(self, image_bgr: np.ndarray) -> np.ndarray:
        model, pipeline = self._network
        packed = pipeline({"img": image_bgr, "img_id": 0})
        batch = model.data_preprocessor({key: [value] for key, value in packed.items()}, False)
        (found,) = model.rpn_head.predict(model.extract_feat(batch["inputs"]), batch["data_samples"], rescale=True)
        return found.bboxes[found.scores.argsort(descending=True, stable=True)].float().cpu().numpy()
