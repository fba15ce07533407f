"""MMEngine's runner, kept from writing where another run has written."""

import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmdet.registry import RUNNERS
from mmengine.config import Config
from mmengine.dist import broadcast_object_list, is_main_process
from mmengine.logging import MMLogger
from mmengine.runner import Runner
from mmengine.visualization import Visualizer

from mmdet_gbd.engine.run_outputs import watch_log_files
from mmdet_gbd.errors import GBDError, describe
from mmdet_gbd.files import writing

_names_used: set[str] = set()


class GBDRunner(Runner):
    """Has a log folder to itself, and leaves the config in the work folder to `RunFolderHook`."""

    def setup_env(self, env_cfg: dict) -> None:
        super().setup_env(env_cfg)
        name = [_new_log_folder(Path(self.work_dir)) if is_main_process() else None]
        broadcast_object_list(name)
        self._timestamp = name[0]

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        watch_log_files(logger)
        return logger

    def build_visualizer(self, visualizer: Any = None) -> Visualizer:
        # Visualizers are shared by name, so a program's second run would write into the first one's log folder.
        if isinstance(visualizer, dict) and Visualizer.check_instance_created(visualizer.get("name", "")):
            visualizer = {**visualizer, "name": f"{visualizer['name']}_{uuid.uuid4().hex}"}
        return super().build_visualizer(visualizer)

    def dump_config(self) -> None:
        """MMEngine's would replace the config of the training run that is in the folder, or the user's own."""


def _new_log_folder(work_dir: Path) -> str:
    """Runs are named by the second. Two of one name would share a folder or, in one program, a logger."""
    with writing(work_dir):
        while True:
            if (name := time.strftime("%Y%m%d_%H%M%S")) not in _names_used:
                with suppress(FileExistsError):
                    (work_dir / name).mkdir()
                    _names_used.add(name)
                    return name
            time.sleep(0.05)


def build_runner(cfg: Config) -> Runner:
    """A `GBDRunner`, or the config's `runner_type` with `GBDRunner` between it and MMEngine's."""
    kind = cfg.get("runner_type", Runner)
    if isinstance(kind, str) and (kind := RUNNERS.get(kind)) is None:
        raise GBDError(f"{cfg.filename}: the runner_type {cfg.runner_type!r} is not registered.")
    if issubclass(GBDRunner, kind):
        kind = GBDRunner
    elif issubclass(kind, Runner) and not issubclass(kind, GBDRunner):
        kind = type(kind.__name__, (kind, GBDRunner), {})
    try:
        return kind.from_cfg(cfg)
    except (TypeError, KeyError, AssertionError) as error:  # How MMEngine reports a misspelt name or argument
        raise GBDError(f"{cfg.filename}: cannot be built: {describe(error)}") from error
