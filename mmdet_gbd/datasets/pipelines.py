"""Running a config's test pipeline on pixels instead of a file."""

import copy
from collections.abc import Sequence
from typing import Any

from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope

from mmdet_gbd.datasets.configs import type_name
from mmdet_gbd.errors import GBDError


def steps_for_pixels(pipeline: Sequence[dict], cfg: Config) -> list[Any]:
    """The built steps of one of `cfg`'s test pipelines, with a loader that takes pixels, and without annotations."""
    loader, *steps = copy.deepcopy(pipeline)
    if not type_name(loader).startswith("LoadImageFrom") or not loader.get("color_type", "color").startswith("color"):
        raise GBDError(f"{cfg.filename}: the test pipeline must start by loading a colour picture, not with {loader}.")
    if "LoadProposals" in map(type_name, steps):
        raise GBDError(
            f"{cfg.filename}: LoadProposals serves only the pictures of a proposal_file. Remove it and "
            "ProposalBroadcaster's wrapping, and put AddProposals last before PackDetInputs."
        )
    loader = {"type": "mmdet.LoadImageFromNDArray", "to_float32": loader.get("to_float32", False)}
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope") or "mmdet"):
        return Compose([loader, *(step for step in steps if not type_name(step).endswith("Annotations"))]).transforms
