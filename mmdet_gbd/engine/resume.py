"""The checkpoint that an interrupted run goes on from: finding it, and checking that it is of this run."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, Runner

from mmdet_gbd.checkpoints.torch_files import is_whole
from mmdet_gbd.engine.ranks import on_first_rank
from mmdet_gbd.engine.run_folder import checkpoints_in, noted_checkpoint, step_of
from mmdet_gbd.engine.stock_scripts import erased_load_from
from mmdet_gbd.errors import GBDError

_DATA = "train_data"  # its key in a checkpoint's `meta`


def starting_point(cfg: Config) -> tuple[str | None, bool]:
    """The checkpoint that training starts from, if any, and whether it resumes that run or only takes its weights.

    `resume=True` resumes `load_from`. Where that is None, or with `resume="auto"`, it is the last whole checkpoint in
    the work folder; if there is none, the run starts as it would without `resume`.
    """
    load_from, resume = cfg.get("load_from"), cfg.get("resume")
    if not resume or (load_from and resume != "auto"):
        return load_from, bool(resume)
    if last := on_first_rank(lambda: last_whole_checkpoint(cfg.work_dir)):
        return str(last), True
    return load_from if resume == "auto" else erased_load_from(cfg), False


def last_whole_checkpoint(work_dir: str | Path) -> Path | None:
    """The latest undamaged checkpoint of the latest run in `work_dir`. It says which ones it passes over.

    MMEngine's `last_checkpoint` note is only a hint: it is written after the checkpoint, so a killed run can leave it
    empty or one behind, and its absolute path is wrong once the folder has moved.
    """
    work_dir = Path(work_dir)
    noted = noted_checkpoint(work_dir)
    hint = next((path for path in (work_dir / noted.name, noted) if path.is_file()), None)
    found = checkpoints_in(hint.parent if hint else work_dir, noted.name)
    if hint:
        # A later step in an older file belongs to an earlier run in the same folder.
        found = [path for path in found if step_of(path) < step_of(hint) or path.stat().st_mtime > hint.stat().st_mtime]
        found = sorted({*found, hint}, key=step_of)
    for path in reversed(found):
        if is_whole(path):
            return path
        print(f"{path} is cut short or fails its CRC check: looking for the checkpoint before it.", file=sys.stderr)
    print(f"{work_dir} has no checkpoint to resume from: starting afresh.", file=sys.stderr)
    return None


def data_signature(dataset: Any) -> dict[str, Any]:
    """The number of `images`, and a `digest` of their files' sizes and boxes, whatever their paths and order."""
    digests = [_image_digest(leaf.get_data_info(index)) for leaf in _leaves(dataset) for index in range(len(leaf))]
    return {"images": len(digests), "digest": xxhash.xxh3_128_hexdigest(b"".join(sorted(digests)))}


def _leaves(dataset: Any) -> Iterator[Any]:
    inner = getattr(dataset, "datasets", None) or ([dataset.dataset] if hasattr(dataset, "dataset") else [])
    for one in inner:
        yield from _leaves(one)
    if not inner and hasattr(dataset, "get_data_info"):
        yield dataset


def _image_digest(info: dict[str, Any]) -> bytes:
    path = str(info.get("img_path"))
    rows = sorted([*one.get("bbox", ()), one.get("bbox_label", -1)] for one in info.get("instances", []))
    numbers = [os.path.getsize(path) if os.path.isfile(path) else 0, *(number for row in rows for number in row)]
    return xxhash.xxh3_64_digest(np.array(numbers, "<f8").round(2).tobytes())


class ResumeHook(Hook):
    """Records in each checkpoint what it was trained on, and resumes only on that. It says if nothing is left to do."""

    def before_run(self, runner: Runner) -> None:
        self._data = data_signature(runner.train_dataloader.dataset)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["meta"][_DATA] = self._data

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if not runner.cfg.resume:
            return
        name, meta = runner.cfg.load_from, checkpoint.get("meta", {})
        if "epoch" not in meta:
            raise GBDError(
                f"{name}: it has weights but no training state, so it cannot be resumed. "
                f"To start from it, pass --cfg-options load_from={name}"
            )
        if (theirs := meta.get(_DATA, self._data)) != self._data:  # Other tools' checkpoints have none.
            counts = theirs["images"], self._data["images"]
            how = "other pictures or boxes" if counts[0] == counts[1] else "{:,} images, not these {:,}".format(*counts)
            raise GBDError(
                f"{name}: trained on other data ({how}), so it cannot be resumed. "
                f"To start from its weights, leave out --resume and pass --cfg-options load_from={name}"
            )
        if checkpoint.get("optimizer", {}).get("loss_scaler") == {}:
            del checkpoint["optimizer"]["loss_scaler"]  # From a run in bfloat16; float16's scaler would refuse it.

    def before_train(self, runner: Runner) -> None:
        by_epoch = isinstance(runner.train_loop, EpochBasedTrainLoop)
        unit, done, most = (
            ("epoch", runner.epoch, runner.max_epochs) if by_epoch else ("iter", runner.iter, runner.max_iters)
        )
        if runner.cfg.resume and done >= most:
            runner.logger.warning(
                f"Nothing is left to train: {runner.cfg.load_from} is at {unit} {done}, and train_cfg.max_{unit}s is "
                f"{most}. Raise that, or leave out --resume for a new run."
            )
