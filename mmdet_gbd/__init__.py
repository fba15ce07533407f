"""GBD-Net for MMDetection.

Importing this package is cheap: it loads neither PyTorch nor MMDetection, and only stands in for MMCV's compiled
extension where that is missing. `register_all` loads the rest.
"""

import importlib

from mmdet_gbd.compat.extension import supply_missing_extension
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import shipped_config

__version__ = "0.3.0"
__all__ = ["GBDError", "config_path", "register_all"]

supply_missing_extension()


def register_all() -> None:
    """Put every component in MMDetection's registries. docs/install.md lists what else this changes."""
    for package in ("models", "datasets.components", "checkpoints", "proposals", "evaluation", "engine"):
        importlib.import_module(f"{__name__}.{package}")


def config_path(name: str) -> str:
    """The path of a shipped config, such as `gbd/fast_rcnn_gbd_bninception_coco.py`, for use as a `_base_`.

    It also registers the components, so that a child config is free to set its own `custom_imports`.
    """
    path = shipped_config(name)
    register_all()
    return str(path)
