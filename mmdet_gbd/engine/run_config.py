"""From a config as it was written to the one that the runner is built from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmdet_gbd.compat.config_files import LiteralConfig
from mmdet_gbd.datasets.configs import type_name
from mmdet_gbd.engine.loops import counts_steps, use_resumable_loop
from mmdet_gbd.engine.stock_scripts import translate_tta_flag
from mmdet_gbd.proposals import apply_source
from mmdet_gbd.proposals.stock_pipelines import supply_missing_proposals

_STEPS_PER_CHECKPOINT = 5000


def run_config(written: Config | Mapping[str, Any]) -> Config:
    """A copy with a work folder, its proposals in its pipelines, and our loop and hooks in the place of MMEngine's."""
    cfg = LiteralConfig.copy_of(written if isinstance(written, Config) else Config(dict(written)))
    cfg.work_dir = str(cfg.get("work_dir") or Path("work_dirs", Path(cfg.filename or "run").stem))
    translate_tta_flag(cfg)
    supply_missing_proposals(cfg)
    apply_source(cfg)
    use_resumable_loop(cfg)
    hooks = cfg.get("default_hooks") or {}
    drawing, saving = hooks.get("visualization") or {}, hooks.get("checkpoint") or {}
    if drawing.get("draw") and type_name(drawing) == "DetVisualizationHook":
        drawing["type"] = "WholeDrawingsHook"
    if saving.get("max_keep_ckpts") == 1:
        saving["max_keep_ckpts"] = 2  # MMEngine deletes before it writes, so with 1 a kill could leave none.
    # `default_runtime.py` counts in epochs. To a loop of steps the whole run is one, so it would save only at the end.
    if saving and "by_epoch" not in saving and counts_steps(cfg):
        saving["by_epoch"] = False
        if saving.get("interval") == 1:
            saving["interval"] = _STEPS_PER_CHECKPOINT
        cfg.log_processor = {**(cfg.get("log_processor") or {}), "by_epoch": False}
    return cfg
