"""Testing with the mean of several models."""

import copy
from collections.abc import Sequence
from typing import Any

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdet_gbd.checkpoints.loading import load_for_classes
from mmdet_gbd.checkpoints.verification import verify_checkpoint
from mmdet_gbd.datasets.configs import config_classes
from mmdet_gbd.datasets.fitted import FITTED
from mmdet_gbd.engine.ranks import bare_model
from mmdet_gbd.models.score_average import ScoreAverage, require_box_detector


class AverageModelsHook(Hook):
    """Has other models score the tested model's proposals too.

    Args:
        others: the config and checkpoint of each.
    """

    priority = "LOWEST"  # Other hooks expect the detector itself. `MergeViewsHook` is registered later, and wraps this.

    def __init__(self, others: Sequence[tuple[Config, str]]) -> None:
        self.others = others

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """Scores are averaged by label, so every model needs the data's own classes."""
        verify_checkpoint(checkpoint, runner.cfg.load_from, bare_model(runner), config_classes(runner.cfg, "test"))

    def before_test(self, runner: Runner) -> None:
        model = bare_model(runner)
        require_box_detector(model, runner.cfg.filename)
        runner.model = ScoreAverage([model, *(_load_member(runner.cfg, *other) for other in self.others)])


def _load_member(tested: Config, cfg: Config, checkpoint: str) -> Any:
    on_tested_data = copy.deepcopy(tested)
    on_tested_data.model = copy.deepcopy(cfg.get("model"))
    on_tested_data.pop(FITTED, None)
    member = load_for_classes(on_tested_data, checkpoint, config_classes(tested, "test"))
    require_box_detector(member, cfg.filename)
    return member
