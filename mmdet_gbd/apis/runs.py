"""Training and testing. The arguments become config entries, and `GBDRunner` does the rest."""

import mmdet_gbd.compat.ready  # noqa: F401

# isort: split
import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path

from mmdet.evaluation import DumpDetResults
from mmengine.config import Config
from mmengine.runner import Runner

from mmdet_gbd.apis.config import config_and_weights, load_config
from mmdet_gbd.deploy.onnx_network import refuse_options
from mmdet_gbd.deploy.scoring import use_exported_detector
from mmdet_gbd.engine.precision import request_amp
from mmdet_gbd.engine.predictions import check_predictions_file
from mmdet_gbd.engine.runner import build_runner
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import default_weights, is_onnx
from mmdet_gbd.recipes.averaging import AverageModelsHook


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
    cfg = _on_device(cfg, device)
    if amp:
        request_amp(cfg)
    if auto_scale_lr:
        if "base_batch_size" not in cfg.get("auto_scale_lr", {}):
            raise GBDError(f"{cfg.filename}: --auto-scale-lr needs auto_scale_lr.base_batch_size in the config.")
        cfg.auto_scale_lr.enable = True
    if cfg.get("resume") is True:
        resume = resume or cfg.get("load_from") or "auto"
    if resume == "auto":
        cfg.resume = "auto"
    elif resume is not None:
        cfg.resume, cfg.load_from = True, str(resume)
    runner = build_runner(cfg)
    runner.train()
    return runner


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
        checkpoint: a file or URL, which only the shipped detector can go without. An exported `.onnx` detector takes
            the place of the config's model.
        amp: the best mixed precision that the device has.
        out: a `.pkl` file for the predictions, in MMDetection's format.
        show_dir: a folder for drawings. As in MMDetection, a relative one goes under the run's log folder.
        tta: merge the detections from flips and scales by box voting, as the config's `tta` entry says.
        average_with: the config and checkpoint of other models, which score this one's proposals too.
        device: such as `'cpu'` or `'cuda:1'`. By default a GPU, if there is one.
    """
    cfg = _on_device(cfg, device)
    if is_onnx(checkpoint):
        refuse_options(checkpoint, device, {"--amp": amp, "--tta": tta, "--average-with": average_with})
        use_exported_detector(cfg, str(checkpoint))
    else:
        cfg.load_from = default_weights(cfg.filename) if checkpoint is None else checkpoint
    if amp and cfg.get("test_cfg") is not None:
        cfg.test_cfg.fp16 = True
    if show_dir is not None:
        drawing = {"type": "WholeDrawingsHook", "draw": True, "test_out_dir": show_dir}
        cfg.merge_from_dict({"default_hooks.visualization": drawing})
    if tta:
        cfg.merge_from_dict({"tta.enable": True})
    if out is not None:
        check_predictions_file(out, cfg)
    runner = build_runner(cfg)
    if average_with:
        runner.register_hook(AverageModelsHook(average_with))
    if out is not None and cfg.get("test_cfg") is not None:
        runner.test_evaluator.metrics.append(DumpDetResults(out))
    return runner.test()


def evaluate_file(weights: str | Path, data: str | Path, work_dir: str | Path | None = None) -> dict[str, float]:
    """Score a `best.safetensors` or an exported `.onnx` detector on a folder's test split, as `test --weights` does.

    The AP is under `coco/bbox_mAP`. The log and the report are kept only if there is a `work_dir` for them.
    """
    config, _ = config_and_weights(None, weights)
    cfg = load_config(config, data=data)
    with tempfile.TemporaryDirectory() as scratch:
        cfg.work_dir = str(work_dir or scratch)
        return evaluate(cfg, str(weights))


def _on_device(cfg: Config, device: str | None) -> Config:
    cfg = copy.deepcopy(cfg)
    if device is not None:
        cfg.device = device
    return cfg
