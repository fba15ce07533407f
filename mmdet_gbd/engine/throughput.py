"""How fast a test runs."""

import time
from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner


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
