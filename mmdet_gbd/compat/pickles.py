"""Unpickling that can build data and cannot run code."""

import codecs
import collections
import pickle
from collections.abc import Mapping
from typing import IO, Any

import numpy as np


class CodeInPickleError(pickle.UnpicklingError):
    """A pickle refers to something that is not known to be data."""

    def __str__(self) -> str:
        return f"it refers to {self.args[0]}, which is code and not data"


class _ArrayType:
    """Stands in for `numpy.ndarray`, whose constructor can turn a file's bytes into object pointers."""


def _empty_array(*_: Any) -> np.ndarray:
    return np.empty(0)  # The pickle's next step fills in shape, type and data.


def _scalar(dtype: np.dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype)[0] if dtype.itemsize else dtype.type()  # An empty string has no bytes.


def _from_buffer(data: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def data_globals() -> dict[str, Any]:
    """What a pickle of plain containers and NumPy values refers to, by its name there."""
    names: dict[str, Any] = {
        "_codecs.encode": codecs.encode,
        "collections.OrderedDict": collections.OrderedDict,
        "collections.Counter": collections.Counter,
        "numpy.dtype": np.dtype,
        "numpy.ndarray": _ArrayType,
    }
    for builtins in ("builtins", "__builtin__"):
        names |= {f"{builtins}.{kind.__name__}": kind for kind in (set, frozenset, bytes, bytearray)}
    for core in ("numpy.core", "numpy._core"):
        names[f"{core}.multiarray._reconstruct"] = _empty_array
        names[f"{core}.multiarray.scalar"] = _scalar
        names[f"{core}.numeric._frombuffer"] = _from_buffer
    return names


class DataUnpickler(pickle.Unpickler):
    """Refuses every global but `data_globals` and the caller's `extra` ones."""

    def __init__(self, file: IO[bytes], extra: Mapping[str, Any] | None = None, **options: Any) -> None:
        super().__init__(file, **options)
        self._allowed = data_globals() | dict(extra or {})

    def find_class(self, module: str, name: str) -> Any:
        try:
            return self._allowed[f"{module}.{name}"]
        except KeyError:
            raise CodeInPickleError(f"{module}.{name}") from None
