"""Training and testing with MMEngine's runner."""

import atexit
import copy
from collections.abc import Sequence
from pathlib import Path

import torch
from mmdet.evaluation import DumpDetResults
from mmdet.registry import RUNNERS
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import barrier, is_distributed
from mmengine.logging import print_log
from mmengine.runner import Runner

from mmdet_gbd.apis.combining import CombineHook, augment_test_data
from mmdet_gbd.apis.devices import choose_device
from mmdet_gbd.datasets import check_config, config_classes
from mmdet_gbd.engine import FiniteLossHook, ThroughputHook
from mmdet_gbd.engine.hooks import CheckpointMatchHook
from mmdet_gbd.engine.resume import last_whole_checkpoint
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import default_weights
from mmdet_gbd.models.precision import keep_geometry_in_float32
from mmdet_gbd.ops.runtime import keep_freed_memory
from mmdet_gbd.proposals import prepare_proposals


def train(cfg: Config, amp: bool = False, resume: str | None = None, auto_scale_lr: bool = False) -> Runner:
    """Check the data, make any missing proposals, and train.

    Args:
        cfg: from `load_config`; its `work_dir` and `launcher` are used if set.
        amp: mixed precision.
        resume: a checkpoint to go on from, or `'auto'` for the last whole one in the work folder, if there is any.
        auto_scale_lr: scale the learning rate by the batch size over the config's `base_batch_size`.
    """
    cfg = _with_work_dir(cfg)
    if amp:
        _train_in_mixed_precision(cfg)
    if auto_scale_lr:
        if "base_batch_size" not in cfg.get("auto_scale_lr", {}):
            raise GBDError(f"{cfg.filename}: --auto-scale-lr needs auto_scale_lr.base_batch_size in the config.")
        cfg.auto_scale_lr.enable = True
    if cfg.get("resume"):
        resume = resume or cfg.get("load_from") or "auto"
    checkpoint = last_whole_checkpoint(cfg.work_dir) if resume == "auto" else resume
    cfg.resume = checkpoint is not None
    if cfg.resume:
        cfg.load_from = str(checkpoint)
    elif resume:
        print_log(f"{cfg.work_dir} has no checkpoint to resume from: starting afresh.", logger="current")
    saving = cfg.get("default_hooks", {}).get("checkpoint") or {}
    if saving.get("max_keep_ckpts") == 1:
        saving["max_keep_ckpts"] = 2  # MMEngine deletes before it writes, so with 1 a kill could leave none.

    runner = _build_runner(cfg, ("train", "val") if cfg.get("val_cfg") is not None else ("train",))
    runner.register_hook(FiniteLossHook())
    if cfg.resume:
        runner.register_hook(CheckpointMatchHook(config_classes(cfg, "train")))
    runner.train()
    barrier()
    return runner


def evaluate(
    cfg: Config,
    checkpoint: str | None = None,
    amp: bool = False,
    out: str | None = None,
    show_dir: str | None = None,
    tta: bool = False,
    average_with: Sequence[tuple[Config, str]] = (),
) -> dict[str, float]:
    """Score a checkpoint on the config's test split, and return the metrics with `images_per_second`.

    Args:
        cfg: from `load_config`; its `work_dir` and `launcher` are used if set.
        checkpoint: a file or URL, which only the shipped detector can go without.
        amp: mixed precision.
        out: a `.pkl` file for the predictions, in MMDetection's format.
        show_dir: a folder for drawings. As in MMDetection, a relative one goes under the run's log folder.
        tta: merge the detections from flips and scales by box voting, as the config's `tta` entry says.
        average_with: the config and checkpoint of other models, which score this one's proposals too.
    """
    cfg = _with_work_dir(cfg)
    if out is not None and not out.endswith((".pkl", ".pickle")):
        raise GBDError(f"{out}: the predictions file must end in .pkl.")
    checkpoint = default_weights(cfg.filename) if checkpoint is None else checkpoint
    if "://" not in checkpoint and not Path(checkpoint).expanduser().is_file():
        raise GBDError(f"{checkpoint}: no such checkpoint file.")
    cfg.load_from, cfg.resume = checkpoint, False
    if amp:
        choose_device(amp=True)
        cfg.test_cfg.fp16 = True
    if show_dir is not None:
        drawing = {"type": "DetVisualizationHook", "draw": True, "test_out_dir": show_dir}
        cfg.merge_from_dict({"default_hooks.visualization": drawing})
    if tta:
        augment_test_data(cfg)

    runner = _build_runner(cfg, ("test",))
    runner.register_hook(CheckpointMatchHook(config_classes(cfg, "test")))
    runner.register_hook(CombineHook(cfg, tta, average_with))
    runner.register_hook(ThroughputHook())
    if out is not None:
        runner.test_evaluator.metrics.append(DumpDetResults(out_file_path=out))
    metrics = runner.test()
    barrier()
    return metrics


def _with_work_dir(cfg: Config) -> Config:
    cfg = copy.deepcopy(cfg)
    cfg.work_dir = cfg.get("work_dir") or str(Path("work_dirs") / Path(cfg.filename or "run").stem)
    return cfg


def _train_in_mixed_precision(cfg: Config) -> None:
    if choose_device(amp=True).type == "cpu":
        cfg.optim_wrapper.type = "CpuAmpOptimWrapper"
        for gpu_only in ("loss_scale", "dtype"):
            cfg.optim_wrapper.pop(gpu_only, None)
    else:
        cfg.optim_wrapper.type = "AmpOptimWrapper"


def _build_runner(cfg: Config, splits: tuple[str, ...]) -> Runner:
    report = check_config(cfg, splits)
    recalls = prepare_proposals(cfg, splits)
    if get_device() == "cpu":
        keep_freed_memory()
        if cfg.get("launcher", "none") != "none":
            _distribute_on_cpu(cfg)
    try:
        runner = RUNNERS.build(cfg) if "runner_type" in cfg else Runner.from_cfg(cfg)
    except (TypeError, KeyError, AssertionError) as error:  # How MMEngine reports a misspelt name or argument
        raise GBDError(f"{cfg.filename}: cannot be built: {type(error).__name__} ({error})") from error
    keep_geometry_in_float32(runner.model)
    runner.logger.info("\n".join(["Data:", report.table(), *recalls]))
    return runner


def _leave_process_group() -> None:
    if is_distributed():
        torch.distributed.destroy_process_group()


def _distribute_on_cpu(cfg: Config) -> None:
    if cfg.launcher != "pytorch":
        raise GBDError(f"--launcher {cfg.launcher} needs GPUs. On CPUs, start the processes with tools/dist_train.sh.")
    if not is_distributed():
        torch.distributed.init_process_group("gloo")
        # A Gloo thread that still holds a tensor when Python exits aborts the process. So a run ends with a barrier,
        # and the group is closed first.
        atexit.register(_leave_process_group)
    cfg.model_wrapper_cfg = {
        "type": "CpuDistributedDataParallel",
        "broadcast_buffers": False,
        "find_unused_parameters": cfg.get("find_unused_parameters", False),
    }
