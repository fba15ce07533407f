"""A folder of feature files that stays within a size."""

import contextlib
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import safetensors.torch
from torch import Tensor

from mmdet_gbd.checked_cache import CHECKSUM_BYTES, read_checked, write_checked
from mmdet_gbd.files import writing

_WRITES_BETWEEN_SCANS = 64  # Other processes write here too, so the size is counted again now and then.


class FeatureStore:
    """Tuples of tensors by key.

    When full, it deletes the oldest files that this run has not used, and then stops adding. Deleting the least
    recently used file instead would, on data that does not fit, delete each file before the next epoch reads it.
    """

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder = folder
        self.max_bytes = max_bytes
        self._used: set[str] = set()
        self._writes = 0
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self._scan()

    def _scan(self) -> None:
        files = []
        for entry in os.scandir(self.folder):
            with contextlib.suppress(FileNotFoundError):
                files.append((entry.stat().st_mtime_ns, entry.name, entry.stat().st_size))
        size = sum(size for _, _, size in files)
        self._room = min(self.max_bytes, (size + shutil.disk_usage(self.folder).free) // 2) - size
        self._oldest_last = sorted(files, reverse=True)

    def _discard(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError, PermissionError):  # Windows cannot delete an open file.
            size = (self.folder / name).stat().st_size
            (self.folder / name).unlink()
            self._room += size

    def get(self, key: str) -> tuple[Tensor, ...] | None:
        """The tensors, or None if their file is absent or damaged."""
        if (data := read_checked(self.folder / key)) is None:
            return None
        levels = safetensors.torch.load(data)
        self._used.add(key)
        return tuple(levels[str(index)] for index in range(len(levels)))

    def get_or_compute(self, key: str, compute: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        tensors: Sequence[Tensor] | None = self.get(key)
        if tensors is None:
            self.put(key, tensors := compute())
        return tensors

    def put(self, key: str, levels: Sequence[Tensor]) -> None:
        data = safetensors.torch.save({str(index): level.contiguous() for index, level in enumerate(levels)})
        needed = len(data) + CHECKSUM_BYTES
        self._discard(key)  # A damaged file makes room for its replacement.
        while self._room < needed and self._oldest_last:
            _, name, _ = self._oldest_last.pop()
            if name not in self._used:
                self._discard(name)
        if self._room < needed:
            return
        write_checked(self.folder / key, data)
        self._used.add(key)
        self._room -= needed
        self._writes += 1
        if self._writes % _WRITES_BETWEEN_SCANS == 0:
            self._scan()
