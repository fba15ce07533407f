"""What a run writes besides its checkpoints: logs and predictions."""

import functools
import io
import logging
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import mmengine
from mmdet.evaluation import DumpDetResults
from mmengine.config import Config

from mmdet_gbd.datasets.configs import leaf_datasets
from mmdet_gbd.files import naming_full_disk
from mmdet_gbd.outputs import check_output, write_output

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class _LogFile(logging.FileHandler):
    """Stops the run on a full disk, where the usual handler prints a traceback for each line and goes on."""

    def handleError(self, record: logging.LogRecord) -> None:
        if isinstance(error := sys.exc_info()[1], OSError):
            with naming_full_disk(self.baseFilename):
                raise error
        super().handleError(record)


_open_logs: list[tuple[logging.Logger, _LogFile]] = []


def watch_log_files(logger: logging.Logger) -> None:
    """Have the logger's files report a full disk, and close when the `stops_on_full_disk` call around this ends."""
    for index, stock in enumerate(logger.handlers):
        if type(stock) is logging.FileHandler:
            stock.close()
            ours = logger.handlers[index] = _LogFile(stock.baseFilename, encoding="utf-8")
            ours.level, ours.formatter, ours.filters = stock.level, stock.formatter, stock.filters
            _open_logs.append((logger, ours))


def _close_logs(keep: int) -> None:
    """A logger outlives its run. A program's next run must not write to this log, and on Windows could not move it."""
    while len(_open_logs) > keep:
        logger, file = _open_logs.pop()
        logger.removeHandler(file)
        with suppress(OSError):  # The write that failed has said so.
            file.close()


def stops_on_full_disk(
    run: Callable[Concatenate[Config, _Arguments], _Result],
) -> Callable[Concatenate[Config, _Arguments], _Result]:
    """Give one message that names the file, where one of MMEngine's own writes fails for want of room."""

    @functools.wraps(run)
    def guarded(cfg: Config, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        outer = len(_open_logs)
        usual, logging.raiseExceptions = logging.raiseExceptions, False  # The console may be a file on that disk too.
        try:
            return run(cfg, *args, **kwargs)
        except OSError as error:
            with naming_full_disk(error.filename or _written_file(error) or cfg.get("work_dir") or "work_dirs"):
                raise
        finally:
            logging.raiseExceptions = usual
            _close_logs(outer)

    return guarded


def _written_file(error: OSError) -> str | None:
    """The system's error for a write names no file, but the function that was writing still holds it."""
    values = (value for frame, _ in traceback.walk_tb(error.__traceback__) for value in frame.f_locals.values())
    files = [one for one in values if isinstance(one, io.IOBase) and set(str(getattr(one, "mode", ""))) & set("wax")]
    name = getattr(files[-1], "name", None) if files else None
    return name if isinstance(name, str) else None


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
