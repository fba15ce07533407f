"""A run's log: a folder to itself, a file that is open only while it runs, and one message for a full disk."""

import io
import logging
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tqdm import tqdm

from mmdet_gbd.files import naming_full_disk, writing

_PACKAGE = Path(__file__).parents[1]
_names_used: set[str] = set()


def new_log_folder(work_dir: Path) -> str:
    """Make a folder named after the current second, and return the name.

    It waits for a second that no other run has taken, since the two would share a folder or, in one program, a logger.
    """
    with writing(work_dir):
        while True:
            if (name := time.strftime("%Y%m%d_%H%M%S")) not in _names_used:
                with suppress(FileExistsError):
                    (work_dir / name).mkdir()
                    _names_used.add(name)
                    return name
            time.sleep(0.05)


class _LogFile(logging.FileHandler):
    """Stops the run on a full disk, where the usual handler prints a traceback for each line and goes on."""

    def handleError(self, record: logging.LogRecord) -> None:
        if isinstance(error := sys.exc_info()[1], OSError):
            with naming_full_disk(self.baseFilename):
                raise error
        super().handleError(record)


class _BriefConsole(logging.StreamHandler):
    """Prints our own lines and anyone's warnings, bare, and above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if _PACKAGE in Path(record.pathname).parents or (
            record.levelno >= logging.WARNING and "deprecated" not in text
        ):
            tqdm.write(text, self.stream)


class RunLog:
    """Decides when a runner's logger writes.

    A logger outlives its run, and MMEngine goes on using it. With its file left open, a program's later messages would
    end up there, and on Windows the next run could not move it.
    """

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._files: list[_LogFile] = []
        self._held: list[logging.LogRecord] = []
        self._is_open = False
        for stock in [handler for handler in logger.handlers if type(handler) is logging.FileHandler]:
            logger.removeHandler(stock)
            stock.close()
            ours = _LogFile(stock.baseFilename, encoding="utf-8", delay=True)
            ours.level, ours.formatter, ours.filters = stock.level, stock.formatter, stock.filters
            self._files.append(ours)

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Keep the block's messages back for `write_held`."""
        self._logger.addFilter(self._keep_back)
        try:
            yield
        finally:
            self._logger.removeFilter(self._keep_back)

    def _keep_back(self, record: logging.LogRecord) -> bool:
        self._held.append(record)
        return False

    def write_held(self) -> None:
        while self._held:
            self._logger.handle(self._held.pop(0))

    @contextmanager
    def brief(self) -> Iterator[None]:
        """Leave MMEngine's and MMDetection's own lines to the file."""
        (usual,) = [handler for handler in self._logger.handlers if type(handler) is logging.StreamHandler]
        console = _BriefConsole(usual.stream)
        console.level = usual.level
        self._logger.removeHandler(usual)
        self._logger.addHandler(console)
        try:
            yield
        finally:
            self._logger.removeHandler(console)
            self._logger.addHandler(usual)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Write to the log file as well as the console. Blocks may nest."""
        if self._is_open:
            yield
            return
        self._is_open = True
        for file in self._files:
            self._logger.addHandler(file)
        try:
            yield
        finally:
            self._is_open = False
            for file in self._files:
                self._logger.removeHandler(file)
                with suppress(OSError):  # The write that failed has already raised.
                    file.close()


@contextmanager
def reporting_full_disk(work_dir: str) -> Iterator[None]:
    """Give one message that names the file, where one of MMEngine's own writes fails for want of room."""
    usual, logging.raiseExceptions = logging.raiseExceptions, False  # The console may be a file on that disk too.
    try:
        yield
    except OSError as error:
        with naming_full_disk(error.filename or _written_file(error) or work_dir):
            raise
    finally:
        logging.raiseExceptions = usual


def _written_file(error: OSError) -> str | None:
    """The system's error for a write names no file, but the function that was writing still holds it."""
    values = (value for frame, _ in traceback.walk_tb(error.__traceback__) for value in frame.f_locals.values())
    files = [one for one in values if isinstance(one, io.IOBase) and set(str(getattr(one, "mode", ""))) & set("wax")]
    name = getattr(files[-1], "name", None) if files else None
    return name if isinstance(name, str) else None
