"""What a run writes besides its checkpoints: logs, predictions and drawings."""

import functools
import logging
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import mmengine
from mmdet.engine.hooks import DetVisualizationHook
from mmdet.evaluation import DumpDetResults
from mmdet.registry import HOOKS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.runner import Runner

from mmdet_gbd.datasets.configs import leaf_datasets
from mmdet_gbd.files import naming_full_disk
from mmdet_gbd.outputs import check_output, write_output

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def stops_on_full_disk(
    run: Callable[Concatenate[Config, _Arguments], _Result],
) -> Callable[Concatenate[Config, _Arguments], _Result]:
    """Give one message where MMEngine's own writes would give a traceback for each line of the log, and no path."""

    @functools.wraps(run)
    def guarded(cfg: Config, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        usual, logging.raiseExceptions = logging.raiseExceptions, False
        try:
            return run(cfg, *args, **kwargs)
        except OSError as error:
            with naming_full_disk(error.filename or cfg.get("work_dir") or "work_dirs"):
                raise
        finally:
            logging.raiseExceptions = usual

    return guarded


def check_predictions_file(out: str, cfg: Config, checkpoint: str) -> None:
    """Refuse an `out` that is one of the pickles that the test reads."""
    datasets = [dataset for dataset in leaf_datasets(cfg, "test") if dataset.get("proposal_file")]
    check_output(out, [checkpoint, *(Path(one.get("data_root") or "", one["proposal_file"]) for one in datasets)])


class DumpPredictions(DumpDetResults):
    """Its file is whole or absent, and an earlier one is kept."""

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        with write_output(self.out_file_path) as scratch, scratch.open("wb") as file:
            mmengine.dump(results, file, file_format="pkl")
        mmengine.print_log(f"Wrote {self.out_file_path}.", "current")
        return {}


@HOOKS.register_module()
class WholeDrawingsHook(DetVisualizationHook):
    """Each test drawing is whole or absent. It has its picture's name, so it must not take that picture's place."""

    test_out_dir: str | None

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: dict[str, Any], outputs: Sequence[DetDataSample]
    ) -> None:
        if (given := self.test_out_dir) is None or not self.draw or not is_main_process():  # No other draws.
            return super().after_test_iter(runner, batch_idx, data_batch, outputs)
        for sample in outputs:
            target = Path(runner.work_dir, runner.timestamp, given, Path(sample.img_path).name)
            check_output(target, [sample.img_path])
            with write_output(target) as scratch, tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
                self.test_out_dir = folder
                try:
                    super().after_test_iter(runner, batch_idx, data_batch, [sample])
                finally:
                    self.test_out_dir = given
                Path(folder, target.name).replace(scratch)
