"""Stopping a run whose loss has stopped being a number."""

import math
from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch.nn.modules.batchnorm import _BatchNorm

from mmdet_gbd.errors import GBDError

_MOST_OVERFLOWS = 20


@HOOKS.register_module()
class FiniteLossHook(Hook):
    """Stops training at a loss that is not finite, before a checkpoint can record the damage.

    In float16 a loss can overflow by chance, and the loss scaler then leaves the weights as they were. Such a step is
    undone in the normalisation statistics too, and training stops only after `_MOST_OVERFLOWS` of them in a row.

    MMDetection's `CheckInvalidLossHook` stops at the first such overflow, with an assertion that names no image.
    """

    priority = "HIGHEST"

    def before_train(self, runner: Runner) -> None:
        scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
        self._allowed = _MOST_OVERFLOWS if scaler is not None and scaler.is_enabled() else 0
        self._overflows = 0
        norms = [module for module in runner.model.modules() if isinstance(module, _BatchNorm)]
        self._norms = norms if self._allowed else []

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self._statistics = [(one, one.clone()) for norm in self._norms if norm.training for one in norm.buffers()]

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        broken = [name for name, value in outputs.items() if "loss" in name and not math.isfinite(value.detach())]
        self._overflows = self._overflows + 1 if broken else 0
        for statistic, before in self._statistics if broken else ():
            statistic.copy_(before)
        if self._overflows > self._allowed:
            images = ", ".join(str(sample.get("img_path")) for sample in data_batch["data_samples"])
            raise GBDError(
                f"Step {runner.iter + 1} gave a non-finite {' and '.join(broken[-2:])} on {images}. "
                "Check these images' boxes, or lower optim_wrapper.optimizer.lr."
            )
