"""A stand-in for `mmcv._ext`, without which `mmdet.models` cannot be imported."""

import importlib
import importlib.util
import multiprocessing
import pkgutil
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from mmdet_gbd.errors import GBDError

_NAME = "mmcv._ext"


def has_compiled_mmcv() -> bool:
    """Whether the installed MMCV has its own extension. Nothing is imported to find out."""
    mmcv = importlib.util.find_spec("mmcv")
    return mmcv is not None and PathFinder.find_spec(_NAME, mmcv.submodule_search_locations) is not None


def supply_missing_extension() -> None:
    """Install the stand-in, here and in any process started from here, unless MMCV has its own extension."""
    # MMEngine and MMCV look for the extension with this function, which Python 3.14 no longer has.
    vars(pkgutil).setdefault("find_loader", _find_loader)
    if _NAME not in sys.modules and not has_compiled_mmcv():
        module = importlib.util.module_from_spec(ModuleSpec(_NAME, loader=None))
        vars(module)["__getattr__"] = _look_up
        sys.modules[_NAME] = module
        # A spawned child unpickles its parent's settings before its task, whose dataset may need MMCV's ops. Naming a
        # function of ours among them makes it import this package first. There is no public hook that early.
        multiprocessing.current_process()._config[__name__] = supply_missing_extension  # type: ignore[attr-defined]


def _find_loader(name: str) -> Any:
    return getattr(importlib.util.find_spec(name), "loader", None)


def _look_up(name: str) -> Callable[..., Any]:
    """MMCV checks at import that each of its ops exists, so the ones we lack may fail only when called."""
    if name.startswith("_"):
        raise AttributeError(name)
    kernels = importlib.import_module("mmdet_gbd.compat.kernels")
    if name in kernels.__all__:
        return getattr(kernels, name)

    def missing(*args: Any, **kwargs: Any) -> None:
        raise GBDError(
            f"The compiled MMCV op '{name}' is not available: this MMCV has no extension, and mmdet-gbd supplies only "
            "NMS, RoIAlign and RoIPool. Install a compiled MMCV to use it, for example conda-forge's mmcv=2.1.0."
        )

    return missing
