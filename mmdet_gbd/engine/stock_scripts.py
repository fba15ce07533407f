"""Undoing the edits with which MMDetection's `tools/train.py` and `tools/test.py` would change a run."""

from pathlib import Path

from mmengine.config import Config

from mmdet_gbd.compat.config_files import read_config
from mmdet_gbd.datasets.configs import type_name

_FALLBACK_MERGING = {"nms": {"type": "nms", "iou_threshold": 0.5}, "max_per_img": 100}
_FALLBACK_FLIPS = [{"type": "RandomFlip", "prob": 1.0}, {"type": "RandomFlip", "prob": 0.0}]


def translate_tta_flag(cfg: Config) -> None:
    """Turn what `tools/test.py --tta` has done to the config into `tta.enable`, in place.

    The script wraps the model, whose checkpoint then no longer has its keys. Where the config has no `tta_model` or
    `tta_pipeline` it falls back on its own, which flips the image after `AddProposals` and so leaves the boxes behind.
    """
    if "tta_model" not in cfg or "module" not in cfg.get("model", {}):
        return
    cfg.model = cfg.model.module
    cfg.merge_from_dict({"tta.enable": True})
    if "tta_model" not in cfg.text and cfg.tta_model.get("tta_cfg") == _FALLBACK_MERGING:
        cfg.pop("tta_model")
    dataset, (*steps, last) = cfg.test_dataloader.dataset, cfg.tta_pipeline
    if "tta_pipeline" not in cfg.text and type_name(last) == "TestTimeAug" and last.transforms[0] == _FALLBACK_FLIPS:
        cfg.pop("tta_pipeline")
        dataset.pipeline = [*steps, *last.transforms[-1]]
    if "dataset" in dataset or "datasets" in dataset:  # The script gives the pipeline to a wrapper, which takes none.
        del dataset["pipeline"]


def erased_load_from(cfg: Config) -> str | None:
    """The weights that the config's file starts from, which `tools/train.py --resume` sets to None."""
    if not cfg.filename or not Path(cfg.filename).is_file():
        return None
    written = read_config(cfg.filename)
    return None if written.get("resume") else written.get("load_from")
