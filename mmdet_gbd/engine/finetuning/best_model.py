"""Keeping the model that scores best on val, as one file that needs no config."""

from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdet_gbd.checkpoints.architecture import has_mask_head
from mmdet_gbd.checkpoints.published import SCORE_THR, VAL_SCORE, to_bytes
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.datasets.configs import config_classes
from mmdet_gbd.datasets.fitted import fitted_in, tile_size
from mmdet_gbd.engine.ranks import bare_model
from mmdet_gbd.engine.run_folder import BEST_MODEL
from mmdet_gbd.errors import GBDError
from mmdet_gbd.evaluation.report.metrics import main_name, main_score
from mmdet_gbd.files import atomic_write


@HOOKS.register_module()
class BestModelHook(Hook):
    """Writes `best.safetensors` whenever a validation scores higher than all before it.

    Args:
        architecture: from `architecture_of`, before `fit_to_data` has changed the config.
    """

    priority = "LOW"  # After the hook that finds the threshold

    def __init__(self, architecture: str) -> None:
        self.architecture = architecture
        self._best, self._score_name = -1.0, "AP"

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        had_masks = any(".mask_head." in key for key in checkpoint.get("state_dict", ()))
        if runner.cfg.resume and had_masks and not has_mask_head(runner.cfg):
            raise GBDError(f"{runner.cfg.load_from}: this run trains masks, so pass --masks to resume it.")

    @master_only
    def before_train(self, runner: Runner) -> None:
        path = Path(runner.work_dir, BEST_MODEL)
        if runner.cfg.resume and path.is_file() and path.parent.samefile(Path(runner.cfg.load_from).parent):
            self._best = read_checkpoint(path)["meta"][VAL_SCORE]

    @master_only
    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        self._score_name = main_name(metrics or {})
        if (score := max(0.0, main_score(metrics or {}))) <= self._best:
            return
        cfg, self._best = runner.cfg, score
        fitted = fitted_in(cfg, cfg.filename)
        content = to_bytes(
            bare_model(runner).state_dict(),
            config_classes(cfg, "train"),
            architecture=self.architecture,
            fitted=fitted and fitted._replace(tile=tile_size(cfg)),
            score_thr=runner.message_hub.get_info(SCORE_THR),
            val_score=score,
        )
        with atomic_write(Path(runner.work_dir, BEST_MODEL)) as scratch:
            scratch.write_bytes(content)

    @master_only
    def after_train(self, runner: Runner) -> None:
        path = Path(runner.work_dir, BEST_MODEL)
        runner.logger.info(f"The best model, with {self._score_name} {100 * self._best:.1f} on val, is {path}")
