"""From what the user typed to a config."""

import mmdet_gbd.compat.ready  # noqa: F401

# isort: split
import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction

from mmdet_gbd import GBDError, register_all
from mmdet_gbd.checkpoints.architecture import apply_architecture
from mmdet_gbd.checkpoints.published import ARCHITECTURE
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.compat.config_files import LiteralConfig, note_overrides, read_config
from mmdet_gbd.datasets import apply_data
from mmdet_gbd.engine.option_keys import check_option_keys
from mmdet_gbd.files import DEFAULT_DETECTOR, is_model_file, is_onnx
from mmdet_gbd.proposals import apply_source
from mmdet_gbd.proposals.stock_pipelines import supply_missing_proposals

_RECIPE = "common/finetune.py"


def parse_options(pairs: Sequence[str]) -> dict[str, Any]:
    """Parse `KEY=VALUE` texts as MMDetection's `--cfg-options` does."""
    parsed = argparse.Namespace(options={})
    for pair in pairs:
        if "=" not in pair:
            raise GBDError(f"--cfg-options {pair}: expected KEY=VALUE.")
        DictAction([], "options")(argparse.ArgumentParser(), parsed, [pair])
    return parsed.options


def load_config(
    config: str | Path | Config, options: Mapping[str, Any] | None = None, data: str | Path | None = None
) -> Config:
    """Load a config and register the components that it names.

    Args:
        config: a file, a shipped config's bare name, or a loaded config, which is copied.
        options: overrides by dotted key. They win over what `data` chooses.
        data: a COCO, VOC, YOLO or LabelMe folder to use instead of the config's data.
    """
    register_all()
    cfg = LiteralConfig.copy_of(config if isinstance(config, Config) else read_config(str(config)))
    if cfg.get("fit_to_data") is True:
        cfg.fit_to_data = {}  # The same, but overrides can add keys to it.
    if options and options.get("fit_to_data") is True:
        options = {**options, "fit_to_data": {}}
    # `data` chooses how many metrics there are, and so which keys they have.
    checked = {key: value for key, value in (options or {}).items() if data is None or "_evaluator" not in key}
    check_option_keys(cfg, checked)
    note_overrides(cfg, options or {})
    if data is None:
        cfg.merge_from_dict(dict(options or {}))
    else:
        apply_data(cfg, data, options)
    supply_missing_proposals(cfg)
    apply_source(cfg)
    return cfg


def finetune_config(weights: str | Path | None = None) -> Config:
    """The recipe of `train` without a config, for the shipped detector or for the architecture in a model file."""
    cfg = read_config(_RECIPE)
    if weights is not None:
        meta = read_checkpoint(weights).get("meta") or {}
        if ARCHITECTURE not in meta:
            raise GBDError(f"{weights}: name the config that it was trained with too.")
        apply_architecture(cfg, meta[ARCHITECTURE], str(weights))
        cfg.load_from = str(weights)
    return cfg


def config_and_weights(
    config: str | Path | Config | None, weights: str | Path | None
) -> tuple[str | Path | Config, str | Path | None]:
    """Fill in a missing config. A model file stands for both, in either place."""
    if weights is None and is_model_file(config):
        config, weights = None, str(config)
    if config is None and weights is None:
        shipped = read_config(DEFAULT_DETECTOR)
        shipped.test_evaluator = read_config(_RECIPE).test_evaluator  # So that its scores compare with a model file's
        return shipped, None
    if config is None:
        config = finetune_config(None if is_onnx(weights) else weights)
    return config, weights
