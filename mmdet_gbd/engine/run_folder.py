"""A work folder holds one training run. An earlier one moves to a subfolder, and no other file is touched."""

import filecmp
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from mmengine.config import Config
from mmengine.dist import barrier, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdet_gbd.engine.report_files import reports_in
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import atomic_write, writing
from mmdet_gbd.outputs import move_aside, write_output

BEST_MODEL = "best.safetensors"

_NOTE = "last_checkpoint"  # MMEngine's file with the path of the latest checkpoint
_LOCK = ".train.lock"


def noted_checkpoint(work_dir: Path) -> Path:
    note = work_dir / _NOTE
    return Path(note.read_text(errors="replace").strip().strip("\0") if note.is_file() else "")


def step_of(checkpoint: Path) -> int:
    """The epoch or iteration in a checkpoint's name."""
    return int((re.findall(r"\d+", re.sub(r"-[0-9a-f]{8}$", "", checkpoint.stem)) or [0])[-1])


def checkpoints_in(folder: Path, *examples: str, copies: bool = False) -> list[Path]:
    """The files that are named as MMEngine's checkpoints are, or as the `examples` are apart from their numbers.

    Args:
        copies: include the best and the published ones.
    """
    parts = [os.path.splitext(name) for name in ("epoch_1.pth", "iter_1.pth", *filter(None, examples))]
    before, after = ("(best_.+_)?", "(-[0-9a-f]{8})?") if copies else ("", "")
    patterns = [before + re.sub(r"\d+", r"\\d+", re.escape(stem)) + after + re.escape(end) for stem, end in parts]
    return sorted((path for path in folder.glob("*") if re.fullmatch("|".join(patterns), path.name)), key=step_of)


class RunFolder:
    """The files of the run in a config's `work_dir`, and in its checkpoint hook's `out_dir` if that is local."""

    def __init__(self, cfg: Config) -> None:
        saving = cfg.get("default_hooks", {}).get("checkpoint") or {}
        self.path = self.checkpoint_dir = Path(os.path.abspath(cfg.work_dir))
        out_dir = str(saving.get("out_dir") or self.path)
        if out_dir != str(self.path) and "://" not in out_dir:
            self.checkpoint_dir = Path(os.path.abspath(out_dir), self.path.name)
        self._example = (saving.get("filename_tmpl") or "").format(1)

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Keep other training runs out. The system releases the lock however the process ends."""
        with ExitStack() as locks:
            for folder in {self.path.resolve(), self.checkpoint_dir.resolve()}:
                with writing(folder):
                    folder.mkdir(parents=True, exist_ok=True)
                    try:
                        with suppress(NotImplementedError):  # Some network file systems have no locks.
                            locks.enter_context(FileLock(folder / _LOCK, timeout=0))
                    except Timeout:
                        raise GBDError(f"{folder}: another run is training here. Pass another --work-dir.") from None
            yield

    def checkpoints(self) -> list[Path]:
        numbered = checkpoints_in(self.checkpoint_dir, self._example, noted_checkpoint(self.path).name, copies=True)
        return [*self.checkpoint_dir.glob(BEST_MODEL), *numbered]

    def holds(self, checkpoint: str) -> bool:
        path = Path(checkpoint).expanduser()
        return path.parent.resolve() / path.name in [one.parent.resolve() / one.name for one in self.checkpoints()]

    def logs(self) -> list[Path]:
        """The log folders of runs that trained, and of finished tests. A running test still writes to its own."""
        folders = [folder for folder in self.path.glob("*_*") if (folder / f"{folder.name}.log").is_file()]
        signs = ("config.*", "*_*.json", "vis_data/scalars.json")
        return [folder for folder in folders if any(any(folder.glob(sign)) for sign in signs)]

    def dumped_configs(self) -> list[Path]:
        """The configs that runs dumped here. Unlike a user's own config, a dump has a copy in a log folder."""
        copies = [*self.path.glob("*_*/config.*"), *self.path.glob("*_*/vis_data/config.py")]
        copies = [copy for copy in copies if re.fullmatch(r"\d{8}_\d{6}", copy.relative_to(self.path).parts[0])]
        files = [path for path in self.path.glob("*.*") if path.suffix in (".py", ".json", ".yaml", ".yml")]
        return [path for path in files if any(filecmp.cmp(path, copy, shallow=False) for copy in copies)]


def _write_note(folder: Path, checkpoint: Path) -> None:
    with atomic_write(folder / _NOTE) as scratch:
        scratch.write_text(str(checkpoint))


class RunFolderHook(Hook):
    """Takes the folder over after the first step, so that a run which cannot start leaves the earlier one in place."""

    priority = "VERY_HIGH"

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._resumed: Path | None = None  # The resumed checkpoint, if it belongs to the run in the folder
        self._started = False

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if not runner.cfg.resume:
            return
        if self.folder.holds(runner.cfg.load_from):
            self._resumed = self.folder.checkpoint_dir / Path(runner.cfg.load_from).name
        # The checkpoint hook deletes the files that these entries name, which must not be another run's.
        records = checkpoint.get("message_hub", {}).get("runtime_info", {})
        for key in records:
            if key.startswith("best_ckpt") and records[key] and "://" not in records[key]:
                records[key] = str(self.folder.checkpoint_dir / Path(records[key]).name)
        if self._resumed is None:
            records.pop("keep_ckpt_ids", None)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if self._started:
            return
        self._started = True
        barrier()  # Every process has read `load_from`, which may be about to move.
        if is_main_process():
            if self._resumed is None:
                self._move_earlier_run(runner)
            else:
                self._move_later_checkpoints(runner, self._resumed)
            self._dump_config(runner)

    def after_train(self, runner: Runner) -> None:
        # A run can be killed between its last checkpoint and `last_checkpoint`, and then no later save corrects it.
        if not self._started and self._resumed and is_main_process():
            noted = self.folder.checkpoint_dir / noted_checkpoint(self.folder.path).name
            if not noted.is_file() or step_of(noted) <= step_of(self._resumed):
                _write_note(self.folder.path, self._resumed)

    def _move_earlier_run(self, runner: Runner) -> None:
        folder, noted = self.folder, noted_checkpoint(self.folder.path)
        checkpoints, rest = folder.checkpoints(), [*folder.dumped_configs(), *folder.path.glob(_NOTE)]
        if not checkpoints and not rest:
            return
        rest += [logs for logs in folder.logs() if logs.name != runner.timestamp] + reports_in(folder.path)
        start = runner.cfg.get("load_from")
        start_moves = start and folder.holds(start)
        together = folder.checkpoint_dir == folder.path
        kept = move_aside(folder.checkpoint_dir, checkpoints + rest if together else checkpoints)
        aside = kept if together else move_aside(folder.path, rest)
        if kept and aside and (kept / noted.name).is_file():
            _write_note(aside, kept / noted.name)
        if kept and start_moves:
            runner.cfg.load_from = str(kept / Path(start).name)
        places = " and ".join(str(place) for place in dict.fromkeys((aside, kept)) if place)
        runner.logger.warning(f"The earlier run in {folder.path} is now in {places}")

    def _move_later_checkpoints(self, runner: Runner, resumed: Path) -> None:
        later = [path for path in self.folder.checkpoints() if step_of(path) > step_of(resumed)]
        if aside := move_aside(self.folder.checkpoint_dir, later):
            runner.logger.warning(f"The checkpoints after {resumed.name} are now in {aside}")
        _write_note(self.folder.path, resumed)

    def _dump_config(self, runner: Runner) -> None:
        cfg = runner.cfg
        target = self.folder.path / (Path(cfg.filename).name if cfg.filename else f"{runner.timestamp}.py")
        content = cfg.dump().encode()
        with atomic_write(Path(runner.log_dir, f"config{target.suffix}")) as scratch:
            scratch.write_bytes(content)
        is_dump = target in self.folder.dumped_configs()
        if is_dump or not _is_source(target, cfg):
            with atomic_write(target) if is_dump else write_output(target) as scratch:
                scratch.write_bytes(content)


def _is_source(path: Path, cfg: Config) -> bool:
    """Whether `cfg` or one of its bases was read from this file. Its text has their paths, each on a line."""
    sources = [cfg.filename or "", *(line for line in (cfg.text or "").splitlines() if line.endswith(path.name))]
    return path.exists() and any(os.path.exists(source) and path.samefile(source) for source in sources)
