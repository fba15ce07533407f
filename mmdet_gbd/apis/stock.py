"""Importing this makes MMDetection's `DetInferencer` and `inference_detector` heed a config's `proposals` entry.

They build the test pipeline alone, in which `AddProposals` would fall back on selective search.
"""

import copy
from typing import Any

import mmdet.apis.inference
from mmdet.apis import DetInferencer
from mmdet.utils import get_test_pipeline_cfg
from mmengine.config import Config

from mmdet_gbd.proposals import apply_source

_stock_init_pipeline = DetInferencer._init_pipeline


def _init_pipeline(self: DetInferencer, cfg: Config) -> Any:
    apply_source(cfg)
    return _stock_init_pipeline(self, cfg)


def _test_pipeline(cfg: Config) -> Any:
    apply_source(cfg)
    return copy.deepcopy(get_test_pipeline_cfg(cfg))  # The caller changes its loader to suit one call's inputs.


DetInferencer._init_pipeline = _init_pipeline
mmdet.apis.inference.get_test_pipeline_cfg = _test_pipeline
