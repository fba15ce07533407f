"""Checks that the OpenMMLab packages are usable, and mends what we need of them."""

import functools
import importlib
import importlib.util
import shlex
import sys
import warnings
from typing import Any

from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import shipped_config

_WHEELS = {"mmengine": "mmengine==0.10.7", "mmcv": "mmcv-lite==2.1.0", "mmdet": "mmdet==3.3.0"}
PIP = f"{shlex.quote(sys.executable)} -m pip"
_SCHEME = "mmdet_gbd::"


@functools.cache
def prepare_stack() -> None:
    """Run once, before anything of MMDetection is imported."""
    _require_packages()
    warnings.filterwarnings("ignore", message="pkg_resources is deprecated")
    _resolve_our_config_scheme()
    importlib.import_module("mmdet_gbd.compat.checkpoints").patch_mmengine()


def _require_packages() -> None:
    missing = [name for name in _WHEELS if importlib.util.find_spec(name) is None]
    if missing:
        wheels = " ".join(_WHEELS[name] for name in missing)
        raise GBDError(f"Not installed: {', '.join(missing)}. Run: {PIP} install {wheels}")
    try:
        importlib.import_module("cv2")
    except ImportError as error:
        raise GBDError(
            f"OpenCV does not load ({error}). On a server without a display, run: "
            f"{PIP} uninstall -y opencv-python && {PIP} install --force-reinstall --no-deps opencv-python-headless"
        ) from error


def _resolve_our_config_scheme() -> None:
    """Make `_base_ = 'mmdet_gbd::gbd/x.py'` work. MMEngine's own look-up cannot locate an editable install."""
    from mmengine.config import Config

    stock = Config._get_cfg_path

    def locate(cfg_path: str, filename: str) -> Any:
        if cfg_path.startswith(_SCHEME):
            return str(shipped_config(cfg_path.removeprefix(_SCHEME))), None
        return stock(cfg_path, filename)

    Config._get_cfg_path = staticmethod(locate)  # type: ignore[method-assign]
