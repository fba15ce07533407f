"""The first stages of a detector, as far as they are frozen: its backbone, then its neck, then its RPN."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import torch
import xxhash
from mmdet.models import RPNHead, TwoStageDetector
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor, nn

from mmdet_gbd.ops.runtime import compute_dtype

_VARY_IN_TRAINING = ("Dropout", "DropPath", "DropBlock", "BatchNorm")


def raw_bytes(values: Tensor) -> Any:
    return values.detach().contiguous().view(-1).view(torch.uint8).numpy()


class _Stage:
    """A module's parts, listed once: walking them at each step would cost more than reading the features."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.parameters = list(module.parameters())
        self.weights = [*self.parameters, *module.buffers()]
        self.varying = [
            one for one in module.modules() if any(kind in type(one).__name__ for kind in _VARY_IN_TRAINING)
        ]

    def is_fixed(self) -> bool:
        frozen = {parameter.requires_grad for parameter in self.parameters} == {False}
        return frozen and not any(module.training for module in self.varying)


class FrozenStages:
    """Finds the stages that neither learn nor draw random numbers, and runs them.

    Args:
        model: a detector. Only MMDetection's own two-stage procedure is followed beyond the backbone.
        settings: its config.
    """

    def __init__(self, model: Any, settings: Mapping[str, Any]) -> None:
        names = ["backbone"]
        if all(getattr(type(model), step) is getattr(TwoStageDetector, step) for step in ("extract_feat", "loss")):
            names += ["neck"] if model.with_neck else []
            names += ["rpn_head"] if model.with_rpn and type(model.rpn_head) is RPNHead else []
        self._model, self._settings = model, settings
        self._stages = {name: _Stage(getattr(model, name)) for name in names}
        self._state: tuple[Any, ...] = ()
        self.names: list[str] = []
        self.fingerprint = b""

    def update(self, training: bool) -> None:
        """Set `names`, and the `fingerprint` of all that decides their results, to the model's present state."""
        self.names = list(takewhile(lambda name: self._stages[name].is_fixed(), self._stages))
        if not self.names:
            return
        self._rpn_cfg = self._model.test_cfg.rpn if "rpn_head" in self.names else None
        if training and self._rpn_cfg is not None:
            self._rpn_cfg = self._model.train_cfg.get("rpn_proposal", self._rpn_cfg)
        weights = [weight for name in self.names for weight in self._stages[name].weights]
        dtype = compute_dtype(weights[0])
        state = (dtype, self._rpn_cfg, *((weight.data_ptr(), weight._version) for weight in weights))
        if state != self._state:
            settings = [self._settings[name] for name in ("data_preprocessor", *self.names)]
            modules = [self._stages[name].module for name in self.names]
            digest = xxhash.xxh3_128(f"{settings} {modules} {self._rpn_cfg} {dtype} {torch.__version__}".encode())
            for weight in weights:
                digest.update(raw_bytes(weight))
            self._state, self.fingerprint = state, digest.digest()

    @torch.no_grad()
    def run(self, image: Tensor, shape: Sequence[int]) -> list[Tensor]:
        """One image (1, 3, H, W) of `shape` before padding to each level as (H, W, C), then any proposals as (N, 5)."""
        levels = self._model.backbone(image)
        if "neck" in self.names:
            levels = self._model.neck(levels)
        results = [level[0].permute(1, 2, 0) for level in levels]
        if "rpn_head" in self.names:
            rpn = self._model.rpn_head
            (found,) = rpn.predict_by_feat(*rpn(levels), batch_img_metas=[{"img_shape": shape}], cfg=self._rpn_cfg)
            results.append(torch.cat([get_box_tensor(found.bboxes), found.scores[:, None]], dim=1))
        return results
