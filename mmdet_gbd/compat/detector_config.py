"""A way to see the config that MMDetection's `DetInferencer` and `inference_detector` take their pipeline from.

Both build the test pipeline without a runner or a dataset, so no registered component learns of the rest of the config.
All that they share is `model.cfg`: the first sets it just before it builds the pipeline, and the second reads it.
"""

from collections.abc import Callable
from typing import Any

from mmdet.models import TwoStageDetector
from mmengine.config import Config, ConfigDict


def watch_detector_configs(prepare: Callable[[Any], None]) -> None:
    """Call `prepare` with a two-stage detector's `cfg` whenever that attribute is set or read."""

    def read(model: TwoStageDetector) -> Any:
        if "cfg" not in vars(model):
            raise AttributeError("cfg")
        return prepared(vars(model)["cfg"])

    def write(model: TwoStageDetector, cfg: Any) -> None:
        vars(model)["cfg"] = prepared(cfg)

    def delete(model: TwoStageDetector) -> None:
        del vars(model)["cfg"]

    def prepared(cfg: Any) -> Any:
        if isinstance(cfg, Config | ConfigDict):
            prepare(cfg)
        return cfg

    TwoStageDetector.cfg = property(read, write, delete)
