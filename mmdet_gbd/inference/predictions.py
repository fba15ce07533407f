"""`predictions.json`, written as the results come."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet_gbd.files import atomic_write, writing

_END = b"]\n"


class PredictionsFile:
    """A JSON list that is whole after each `extend`: the new entries and a new end replace its end, in one write."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with atomic_write(path) as scratch:
            scratch.write_bytes(b"[" + _END)
        with writing(path):
            self._file = path.open("rb+", buffering=0)
        self._end = 1

    def extend(self, entries: Sequence[dict[str, Any]]) -> None:
        """Add all of the entries or, on an error or Ctrl-C, none."""
        if not entries:
            return
        content = (",\n " * (self._end > 1) + ",\n ".join(map(json.dumps, entries))).encode()
        with writing(self.path):
            try:
                self._write_at_end(content + _END)
            except BaseException:
                self._file.truncate(self._end + len(_END))
                self._write_at_end(_END)
                raise
        self._end += len(content)

    def _write_at_end(self, content: bytes) -> None:
        self._file.seek(self._end)
        while content:  # On a nearly full disk one write is short, and only the next raises the error.
            content = content[self._file.write(content) :]

    def close(self) -> None:
        with writing(self.path), self._file:
            os.fsync(self._file.fileno())
