"""Checks that the OpenMMLab packages are usable, and mends what we need of them."""

import functools
import importlib
import importlib.metadata
import importlib.util
import shlex
import sys
import warnings
from pathlib import Path
from typing import Any

from mmdet_gbd.errors import GBDError, describe
from mmdet_gbd.files import shipped_config

_WHEELS = {"mmengine": "mmengine==0.10.7", "mmcv": "mmcv-lite==2.1.0", "mmdet": "mmdet==3.3.0"}
PIP = f"{shlex.quote(sys.executable)} -m pip"
_SCHEME = "mmdet_gbd::"
_OLDEST = {"mmengine": "0.8.0", "mmcv": "2.0.0rc4", "mmdet": "3.0.0"}


@functools.cache
def prepare_stack() -> None:
    """Run once, before anything of MMDetection is imported."""
    _require_packages()
    _require_versions()
    warnings.filterwarnings("ignore", message="pkg_resources is deprecated")
    _resolve_our_config_scheme()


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


def _require_versions() -> None:
    """The versions are the modules' own, since each module comes in several distributions."""
    for name, oldest in _OLDEST.items():
        try:
            version = importlib.import_module(name).__version__
        except Exception as error:  # MMDetection asserts which versions of the other two it takes.
            raise GBDError(f"{name} does not load: {describe(error)}. {_replacement(_culprit(name, error))}") from error
        from mmengine.utils import digit_version

        if digit_version(version) < digit_version(oldest):
            raise GBDError(f"{name} {version} is too old: mmdet-gbd needs {oldest} or later. {_replacement(name)}")


def _culprit(name: str, error: Exception) -> str:
    """The package that `name` refuses as in `MMCV==2.2.0 is used but...`, unless we would advise that version."""
    refused, _, version = str(error).partition(" ")[0].lower().partition("==")
    return refused if refused in _WHEELS and not _WHEELS[refused].endswith(f"=={version}") else name


def _replacement(name: str) -> str:
    """A module's distributions overwrite each other's files, so all that are installed must go first."""
    installed = " ".join(sorted(set(importlib.metadata.packages_distributions().get(name, []))))
    return f"Run: {f'{PIP} uninstall -y {installed} && ' if installed else ''}{PIP} install {_WHEELS[name]}"


def _require_pkg_resources(base: str) -> None:
    try:
        importlib.import_module("pkg_resources")
    except Exception as error:  # An old setuptools has the module, but it fails to load on a new Python.
        raise GBDError(
            f"MMEngine finds {base} with pkg_resources, which this setuptools lacks: {describe(error)}. "
            f'Run: {PIP} install "setuptools>=68,<81"'
        ) from error


def _resolve_our_config_scheme() -> None:
    """Make `_base_ = 'mmdet_gbd::gbd/x.py'` work. MMEngine's own look-up cannot locate an editable install.

    An `mmdet::` base gets the answer that MMEngine would give, without its reading a hundred metafiles first.
    """
    import mmdet
    from mmengine.config import Config

    stock, their_configs = Config._get_cfg_path, Path(mmdet.__file__).with_name(".mim") / "configs"

    def locate(cfg_path: str, filename: str) -> Any:
        if cfg_path.startswith(_SCHEME):
            return str(shipped_config(cfg_path.removeprefix(_SCHEME))), None
        scope, _, name = cfg_path.partition("::")
        if scope == "mmdet" and (their_configs / name).is_file():
            return str(their_configs / name), scope
        try:
            return stock(cfg_path, filename)
        except (ImportError, AttributeError):
            _require_pkg_resources(cfg_path)
            raise

    Config._get_cfg_path = staticmethod(locate)  # type: ignore[method-assign]
