"""What a checkpoint may hold: tensors, ordinary data, and whatever the user has allowed in PyTorch.

PyTorch's own safe unpickler does not serve. It takes no additions in 2.1, and even in later releases it cannot fill a
`defaultdict` or a `deque`, or read pickle protocol 4.
"""

import _compat_pickle
import argparse
import collections
import datetime
import decimal
import fractions
import os
import pathlib
import pickle
import types
import uuid
from typing import IO, Any, ClassVar

import numpy as np
import torch
from mmengine.config import Config, ConfigDict
from mmengine.logging import HistoryBuffer
from torch._weights_only_unpickler import _get_allowed_globals
from torch.torch_version import TorchVersion

from mmdet_gbd.compat.config_files import LiteralConfig
from mmdet_gbd.compat.pickles import CodeInPickleError, data_globals

# A file can call each of these with any arguments, so add none whose constructor reads, writes or imports anything.
_DATA_TYPES = (
    *(bool, int, float, complex, str, list, tuple, dict, range, slice),
    *(argparse.Namespace, types.SimpleNamespace, collections.defaultdict, collections.deque),
    *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone),
    *(decimal.Decimal, fractions.Fraction, uuid.UUID),
    *(np.dtype(code).type for code in "?bBhHiIlLqQefdFD"),
    *(torch.device, TorchVersion, ConfigDict, HistoryBuffer),
)


def _full_name(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}"


def _history_statistic(owner: Any, name: str) -> Any:
    """Stands in for `getattr`, with which a pickled `HistoryBuffer` names its own methods."""
    if owner is not HistoryBuffer or name not in ("min", "max", "mean", "current"):
        raise CodeInPickleError(f"the attribute {name!r}")
    return getattr(HistoryBuffer, name)


def _without_constructor(kind: type) -> type:
    """A stand-in that makes an empty `kind`, for the pickle to fill."""
    return type(kind.__name__, (), {"__new__": lambda _: object.__new__(kind)})


def _path_types() -> dict[str, type]:
    """A path of another operating system cannot be concrete here, so it loads as a pure one."""
    kinds: dict[str, type] = {
        "PurePosixPath": pathlib.PurePosixPath,
        "PureWindowsPath": pathlib.PureWindowsPath,
        "PosixPath": pathlib.PurePosixPath if os.name == "nt" else pathlib.PosixPath,
        "WindowsPath": pathlib.WindowsPath if os.name == "nt" else pathlib.PureWindowsPath,
    }
    modules = ("pathlib", "pathlib._local")  # Python 3.13 writes the second.
    return {f"{module}.{name}": kind for module in modules for name, kind in kinds.items()}


_ALLOWED: dict[str, Any] = {
    **{_full_name(kind): kind for kind in _DATA_TYPES},
    **{_full_name(kind): _without_constructor(kind) for kind in (Config, LiteralConfig)},  # `__init__` reads a file.
    **{str(value): value for value in vars(torch).values() if type(value) is torch.dtype},
    **_path_types(),
    "builtins.Ellipsis": ...,
    "builtins.getattr": _history_statistic,
}


def _allowed_by_user() -> dict[str, Any]:
    """What was given to `torch.serialization.add_safe_globals`: objects, or pairs of an object and its name."""
    entries: list[Any] = getattr(torch.serialization, "get_safe_globals", list)()  # New in PyTorch 2.4
    pairs = (entry if isinstance(entry, tuple) else (entry, _full_name(entry)) for entry in entries)
    return {name: value for value, name in pairs}


_STOCK_STEPS: dict[int, Any] = pickle._Unpickler.dispatch


class CheckpointUnpickler(pickle._Unpickler):
    """Extends the unpickler that is written in Python, because the compiled one's steps cannot be checked."""

    stack: list[Any]

    def __init__(self, file: IO[bytes], **options: Any) -> None:
        super().__init__(file, **options)
        # The stand-ins for NumPy come last, because they work only with one another.
        self._allowed = _get_allowed_globals() | _ALLOWED | _allowed_by_user() | data_globals()

    def find_class(self, module: str, name: str) -> Any:
        # `torch.save` writes protocol 2, which has Python 2's names, such as `__builtin__.xrange`.
        renamed = _compat_pickle.NAME_MAPPING.get((module, name))
        full_name = ".".join(renamed or (_compat_pickle.IMPORT_MAPPING.get(module, module), name))
        if full_name not in self._allowed:
            raise CodeInPickleError(full_name)
        return self._allowed[full_name]

    def _set_state(self) -> None:
        target = self.stack[-2]
        if isinstance(target, type | types.FunctionType):  # The change would reach the whole process.
            raise CodeInPickleError(f"the definition of {_full_name(target)}")
        _STOCK_STEPS[pickle.BUILD[0]](self)
        if isinstance(target, np.dtype) and target.hasobject != np.dtype(target.descr).hasobject:
            raise pickle.UnpicklingError("a NumPy type would read the file's bytes as pointers")

    def _load_storage(self) -> None:
        """The oldest formats also store a module's source under such an id, which PyTorch may write to the disk."""
        if isinstance(identifier := self.stack[-1], tuple) and identifier[0] not in ("storage", b"storage"):
            raise CodeInPickleError("the source of a module")
        _STOCK_STEPS[pickle.BINPERSID[0]](self)

    dispatch: ClassVar[dict[int, Any]] = _STOCK_STEPS | {
        pickle.BUILD[0]: _set_state,
        pickle.BINPERSID[0]: _load_storage,
    }
