"""Hooks that `train` and `test` add to every run."""

import math
import time
from collections.abc import Sequence
from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from torch.nn.modules.batchnorm import _BatchNorm

from mmdet_gbd.checkpoints.verification import verify_checkpoint
from mmdet_gbd.errors import GBDError

_MOST_OVERFLOWS = 20


def bare_model(runner: Runner) -> Any:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


class CheckpointMatchHook(Hook):
    """Applies `verify_checkpoint` to the checkpoint that a run tests or resumes."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if runner.cfg.resume and "epoch" not in checkpoint.get("meta", {}):
            raise GBDError(
                f"{runner.cfg.load_from}: it has weights but no training state, so it cannot be resumed. "
                f"To start from it, pass --cfg-options load_from={runner.cfg.load_from}"
            )
        verify_checkpoint(checkpoint, runner.cfg.load_from, bare_model(runner), self.classes)
        if checkpoint.get("optimizer", {}).get("loss_scaler") == {}:
            del checkpoint["optimizer"]["loss_scaler"]  # From a run in bfloat16; float16's scaler would refuse it.


@HOOKS.register_module()
class FiniteLossHook(Hook):
    """Stops training at a loss that is not finite, before a checkpoint can record the damage.

    In float16 a loss can overflow by chance, and the loss scaler then leaves the weights as they were. Such a step is
    undone in the normalisation statistics too, and training stops only after `_MOST_OVERFLOWS` of them in a row.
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


@HOOKS.register_module()
class ThroughputHook(Hook):
    """Adds `images_per_second` to the test metrics. It counts loading and prediction, and not the metric's own time."""

    def before_test_epoch(self, runner: Runner) -> None:
        self._start = self._end = time.perf_counter()

    def after_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self._end = time.perf_counter()

    def after_test_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        if metrics is not None and self._end > self._start:
            metrics["images_per_second"] = len(runner.test_dataloader.dataset) / (self._end - self._start)
            runner.message_hub.update_scalar("test/images_per_second", metrics["images_per_second"])
