"""Checkpoints that cannot run code when read, and are whole or absent when written.

MMEngine's checkpoints hold its `HistoryBuffer` and NumPy values, which PyTorch 2.6 and later refuse by default. We
allow exactly those, and keep PyTorch's safe loader.
"""

import functools
import re
import types
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mmengine.runner.checkpoint
import mmengine.runner.runner
import numpy as np
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.utils import digit_version

from mmdet_gbd.compat.pickles import DataUnpickler, data_globals
from mmdet_gbd.downloads import fetched
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import WEIGHTS_SCHEME, atomic_write, shipped_weights
from mmdet_gbd.outputs import EARLIER
from mmdet_gbd.published import read_safetensors

_STATISTICS = ("min", "max", "mean", "current")


def _statistic(owner: Any, name: str) -> Any:
    """Stands in for `getattr`, with which a pickled `HistoryBuffer` names its own methods."""
    if owner is not HistoryBuffer or name not in _STATISTICS:
        raise ValueError(f"it looks up the attribute {name!r}, which is code and not data")
    return getattr(HistoryBuffer, name)


_MMENGINE_GLOBALS: dict[str, Any] = {
    "mmengine.logging.history_buffer.HistoryBuffer": HistoryBuffer,
    "mmengine.config.config.ConfigDict": ConfigDict,
    "builtins.getattr": _statistic,
    "__builtin__.getattr": _statistic,
}


def _check_archive(path: Path) -> None:
    """Read every record against its CRC, which PyTorch does not. Its format from before 1.6 has none."""
    with path.open("rb") as file:
        if file.read(4) != b"PK\x03\x04":
            return
        with zipfile.ZipFile(file) as archive:
            for record in archive.infolist():
                if record.CRC:  # `torch.serialization.set_crc32_options(False)` leaves 0.
                    with archive.open(record) as content:
                        while content.read(2**20):
                            pass


def is_whole(path: Path) -> bool:
    """Whether a checkpoint in PyTorch's zip format was written to its end, and still passes its CRCs."""
    try:
        _check_archive(path)
    except PermissionError:
        raise
    except Exception:  # Damage to the archive's own headers can raise anything.
        return False
    return zipfile.is_zipfile(path)


def require_checkpoint(filename: str | Path) -> Path:
    """The file of a local or shipped checkpoint."""
    path = shipped_weights(str(filename)) if str(filename).startswith(WEIGHTS_SCHEME) else Path(filename).expanduser()
    if not path.is_file():
        moved = [str(one) for one in path.parent.glob(f"{EARLIER}*/*") if one.name == path.name]
        hint = f" An earlier run's is now {' or '.join(sorted(moved))}" if moved else ""
        raise GBDError(f"{filename}: no such checkpoint file.{hint}")
    return path


def _load(path: Path, map_location: Any) -> Any:
    if path.suffix == ".safetensors":
        return read_safetensors(path)
    _check_archive(path)
    if digit_version(torch.__version__) < digit_version("2.6.0"):
        return _load_on_old_torch(path, map_location)
    allowed: list[Any] = [(value, name) for name, value in (data_globals() | _MMENGINE_GLOBALS).items()]
    # These are never called, but PyTorch fills in only objects whose type it knows.
    allowed += [(np.ndarray, "array"), *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdUS"}]
    with torch.serialization.safe_globals(allowed):
        return torch.load(path, map_location, weights_only=True)


def _load_on_old_torch(path: Path, map_location: Any) -> Any:
    """Before 2.6, PyTorch's safe loader takes no additions, so its list of names goes to our unpickler."""
    from torch._weights_only_unpickler import _get_allowed_globals

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("constants.pkl") for name in archive.namelist()):
                raise ValueError("it is a TorchScript program")

    class Unpickler(DataUnpickler):
        def __init__(self, file: Any, **options: Any) -> None:
            super().__init__(file, _get_allowed_globals() | _MMENGINE_GLOBALS, **options)

    def load(file: Any, **options: Any) -> Any:
        return Unpickler(file, **options).load()

    restricted = types.SimpleNamespace(__name__="restricted", Unpickler=Unpickler, load=load)
    return torch.load(path, map_location, pickle_module=restricted)


def read_checkpoint(filename: str | Path, map_location: Any = "cpu") -> dict[str, Any]:
    """Read a local or shipped checkpoint, or a state dict."""
    return _read(require_checkpoint(filename), str(filename), map_location)


def _read(path: Path, filename: str, map_location: Any) -> dict[str, Any]:
    try:
        checkpoint = _load(path, map_location or "cpu")
    except GBDError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        refused = re.search(r"GLOBAL (\S+)", str(error))
        if refused or "code and not data" in str(error):
            cause = f"it refers to {refused[1]}, which is code and not data" if refused else str(error)
        elif "Bad CRC" in str(error):
            cause = "it is damaged, and fails its CRC check"
        else:
            cause = "it is cut short, damaged or not a checkpoint"
        raise GBDError(f"{filename}: cannot be loaded: {cause}.") from error
    if not isinstance(checkpoint, dict):
        raise GBDError(f"{filename}: expected a dictionary of weights, found a {type(checkpoint).__name__}.")
    if isinstance(checkpoint.get("meta"), dict):
        checkpoint["meta"].pop("config", None)  # `Runner.resume` would execute this text as Python.
    return checkpoint


def weights_of(checkpoint: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """The state dict of a checkpoint, without the prefix that a distributed wrapper adds."""
    return {key.removeprefix("module."): value for key, value in checkpoint.get("state_dict", checkpoint).items()}


def _read_url(url: str, model_dir: str | None = None, map_location: Any = None, progress: bool = True) -> Any:
    with fetched(url, model_dir, progress) as (path, name):
        return _read(path, name, map_location)


def patch_mmengine() -> None:
    """Route MMEngine's local and downloaded checkpoints through this module."""
    mmengine.runner.checkpoint.CheckpointLoader.register_scheme("", read_checkpoint, force=True)
    mmengine.runner.checkpoint.load_url = _read_url
    stock_save = mmengine.runner.runner.save_checkpoint

    @functools.wraps(stock_save)
    def save(checkpoint: dict[str, Any], filename: str, *args: Any, **kwargs: Any) -> None:
        if "://" in filename:
            stock_save(checkpoint, filename, *args, **kwargs)
            return
        with atomic_write(filename) as scratch, scratch.open("wb") as file:
            torch.save(checkpoint, file)

    mmengine.runner.runner.save_checkpoint = save
