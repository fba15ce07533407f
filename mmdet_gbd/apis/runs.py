"""Training and testing with MMEngine's runner."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path

import torch
from mmengine.config import Config
from mmengine.dist import barrier
from mmengine.runner import Runner

from mmdet_gbd.checkpoints.reading import require_checkpoint
from mmdet_gbd.compat.config_files import LiteralConfig
from mmdet_gbd.compat.cpu import default_device
from mmdet_gbd.datasets import check_config, config_classes
from mmdet_gbd.datasets.configs import type_name
from mmdet_gbd.engine import FiniteLossHook, ThroughputHook
from mmdet_gbd.engine.channels import explaining_channels
from mmdet_gbd.engine.class_rows import ClassRowsHook
from mmdet_gbd.engine.devices import choose_device, choose_precision
from mmdet_gbd.engine.hooks import CheckpointMatchHook, bare_model
from mmdet_gbd.engine.loops import use_resumable_loop
from mmdet_gbd.engine.opening import announce
from mmdet_gbd.engine.precision import configured_precision, train_in_precision
from mmdet_gbd.engine.ranks import join_processes, on_first_rank, wait_for_all_ranks
from mmdet_gbd.engine.resume import ResumeHook, last_whole_checkpoint
from mmdet_gbd.engine.run_folder import RunFolder, RunFolderHook
from mmdet_gbd.engine.run_outputs import DumpPredictions, check_predictions_file, stops_on_full_disk
from mmdet_gbd.engine.runner import build_runner
from mmdet_gbd.engine.shared_batch import SharedBatchHook
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import default_weights
from mmdet_gbd.models.assigners import slice_assigners
from mmdet_gbd.models.precision import keep_geometry_in_float32
from mmdet_gbd.ops.runtime import keep_freed_memory
from mmdet_gbd.proposals import prepare_proposals
from mmdet_gbd.recipes.combining import CombineHook, augment_test_data


@stops_on_full_disk
def train(
    cfg: Config, amp: bool = False, resume: str | None = None, auto_scale_lr: bool = False, device: str | None = None
) -> Runner:
    """Check the data, make any missing proposals, and train. An earlier run in the work folder moves to a subfolder.

    Args:
        cfg: from `load_config`; its `work_dir` and `launcher` are used if set.
        amp: the best mixed precision that the device has.
        resume: a checkpoint to go on from, or `'auto'` for the last whole one in the work folder, if there is any.
        auto_scale_lr: scale the learning rate by the batch size over the config's `base_batch_size`.
        device: such as `'cpu'` or `'cuda:1'`. By default a GPU, if there is one.
    """
    cfg = _own_copy(cfg)
    where = choose_device(device, need_gpu_to_work=True)
    if where.type == "mps":
        raise GBDError("--device mps: PyTorch gives wrong gradients for our pooling layers there. Train on the CPU.")
    if amp and cfg.get("optim_wrapper"):
        train_in_precision(cfg, where, choose_precision(where, amp))
    if auto_scale_lr:
        if "base_batch_size" not in cfg.get("auto_scale_lr", {}):
            raise GBDError(f"{cfg.filename}: --auto-scale-lr needs auto_scale_lr.base_batch_size in the config.")
        cfg.auto_scale_lr.enable = True
    if cfg.get("resume"):
        resume = resume or cfg.get("load_from") or "auto"
    saving = cfg.get("default_hooks", {}).get("checkpoint") or {}
    if saving.get("max_keep_ckpts") == 1:
        saving["max_keep_ckpts"] = 2  # MMEngine deletes before it writes, so with 1 a kill could leave none.

    use_resumable_loop(cfg)
    splits = ("train", "val") if cfg.get("val_cfg") is not None else ("train",)
    folder = RunFolder(cfg)
    with default_device(where), ExitStack() as reservation:
        join_processes(cfg, where)
        on_first_rank(lambda: reservation.enter_context(folder.reserved()))
        checkpoint = on_first_rank(lambda: last_whole_checkpoint(cfg.work_dir)) if resume == "auto" else resume
        cfg.resume = checkpoint is not None
        if cfg.resume:
            cfg.load_from = str(checkpoint)
        runner = _build_runner(cfg, splits, where, configured_precision(cfg))
        classes = config_classes(cfg, "train")
        runner.register_hook(CheckpointMatchHook(classes) if cfg.resume else ClassRowsHook(classes))
        for hook in (FiniteLossHook(), ResumeHook(), RunFolderHook(folder)):
            runner.register_hook(hook)
        if runner.distributed and type_name(cfg.train_dataloader.get("batch_sampler") or {}) == "SharedBatchSampler":
            _share_batch(runner)
        with explaining_channels(bare_model(runner), cfg):
            runner.train()
        barrier()
    return runner


@stops_on_full_disk
def evaluate(
    cfg: Config,
    checkpoint: str | None = None,
    amp: bool = False,
    out: str | None = None,
    show_dir: str | None = None,
    tta: bool = False,
    average_with: Sequence[tuple[Config, str]] = (),
    device: str | None = None,
) -> dict[str, float]:
    """Score a checkpoint on the config's test split, and return the metrics with `images_per_second`.

    Args:
        cfg: from `load_config`; its `work_dir` and `launcher` are used if set.
        checkpoint: a file or URL, which only the shipped detector can go without.
        amp: the best mixed precision that the device has.
        out: a `.pkl` file for the predictions, in MMDetection's format.
        show_dir: a folder for drawings. As in MMDetection, a relative one goes under the run's log folder.
        tta: merge the detections from flips and scales by box voting, as the config's `tta` entry says.
        average_with: the config and checkpoint of other models, which score this one's proposals too.
        device: such as `'cpu'` or `'cuda:1'`. By default a GPU, if there is one.
    """
    cfg = _own_copy(cfg)
    where = choose_device(device, need_gpu_to_work=True)
    precision = choose_precision(where, amp or bool((cfg.get("test_cfg") or {}).get("fp16")))
    mixed = precision != torch.float32
    if out is not None and not out.endswith((".pkl", ".pickle")):
        raise GBDError(f"{out}: the predictions file must end in .pkl.")
    checkpoint = default_weights(cfg.filename) if checkpoint is None else checkpoint
    if "://" not in checkpoint:
        require_checkpoint(checkpoint)
    if out is not None:
        check_predictions_file(out, cfg, checkpoint)
    cfg.load_from, cfg.resume = checkpoint, False
    if cfg.get("test_cfg") is not None and (mixed or "fp16" in cfg.test_cfg):
        cfg.test_cfg.fp16 = mixed
    if show_dir is not None:
        drawing = {"type": "WholeDrawingsHook", "draw": True, "test_out_dir": show_dir}
        cfg.merge_from_dict({"default_hooks.visualization": drawing})
    if tta:
        augment_test_data(cfg)

    with default_device(where):
        join_processes(cfg, where)
        runner = _build_runner(cfg, ("test",), where, precision)
        runner.register_hook(CheckpointMatchHook(config_classes(cfg, "test")))
        runner.register_hook(CombineHook(cfg, tta, average_with))
        runner.register_hook(ThroughputHook())
        if out is not None:
            runner.test_evaluator.metrics.append(DumpPredictions(out_file_path=out))
        # The loop switches autocast on by itself, in whichever type is the current one.
        with torch.autocast(where.type, precision, enabled=False) if mixed else nullcontext():
            metrics = runner.test()
        barrier()
    return metrics


def _own_copy(cfg: Config) -> Config:
    """A copy that has a work folder, and whose class names stay text in dumps and drawings."""
    cfg = LiteralConfig.copy_of(cfg)
    drawing = cfg.get("default_hooks", {}).get("visualization") or {}
    if drawing.get("draw") and type_name(drawing) == "DetVisualizationHook":
        drawing["type"] = "WholeDrawingsHook"
    cfg.work_dir = cfg.get("work_dir") or str(Path("work_dirs") / Path(cfg.filename or "run").stem)
    return cfg


def _build_runner(cfg: Config, splits: tuple[str, ...], device: torch.device, precision: torch.dtype) -> Runner:
    announce(cfg, device, precision, training="train" in splits)
    report = on_first_rank(lambda: check_config(cfg, splits))
    slice_assigners(cfg.model, report.most_boxes)
    recalls = prepare_proposals(cfg, splits)
    wait_for_all_ranks()
    if device.type == "cpu":
        keep_freed_memory()
    runner = build_runner(cfg)
    keep_geometry_in_float32(runner.model)
    runner.logger.info("\n".join(["Data:", report.table(), *recalls]))
    return runner


def _share_batch(runner: Runner) -> None:
    runner.register_hook(SharedBatchHook())
    if "base_batch_size" in (runner.auto_scale_lr or {}):  # The runner takes `batch_size` to be each process's.
        base = runner.auto_scale_lr["base_batch_size"] * runner.world_size
        runner.auto_scale_lr = {**runner.auto_scale_lr, "base_batch_size": base}
