"""Datasets: reading annotations as people save them, pointing a config at a folder, and checking it.

The names in `components` are imported on first use, so that pictures can be read without PyTorch or MMDetection.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmdet_gbd.datasets.components import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name.startswith("_") or importlib.util.find_spec(f"{__name__}.{name}"):
        raise AttributeError(name)  # For a module's name, `from ... import` then imports that module alone.
    return getattr(importlib.import_module(f"{__name__}.components"), name)
