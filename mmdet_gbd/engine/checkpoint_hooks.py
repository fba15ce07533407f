"""What the runner does with a checkpoint as it loads or saves it."""

import json
from collections.abc import Sequence
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdet_gbd.checkpoints.verification import verify_checkpoint
from mmdet_gbd.datasets.fitted import FITTED, fitted_in, tile_size
from mmdet_gbd.engine.ranks import bare_model
from mmdet_gbd.models.low_rank import use_factors


class VerifyCheckpointHook(Hook):
    """Refuses a checkpoint that was not made for the run's model and the data's `classes`."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        verify_checkpoint(checkpoint, runner.cfg.load_from, bare_model(runner), self.classes)


class LowRankHook(Hook):
    """Makes the model multiply by the SVD factors of its checkpoint, if that has any."""

    priority = "LOWEST"

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        use_factors(bare_model(runner), checkpoint, runner.cfg.load_from)


class RecordSettingsHook(Hook):
    """Stores the config's `proposals` and `fitted` entries in each checkpoint, for inference to follow."""

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        # JSON turns config dictionaries and paths into plain data, which any loader takes.
        checkpoint["meta"]["proposals"] = json.loads(json.dumps(runner.cfg.get("proposals") or {}, default=str))
        if fitted := fitted_in(runner.cfg, runner.cfg.filename):
            checkpoint["meta"][FITTED] = fitted._replace(tile=tile_size(runner.cfg))._asdict()
