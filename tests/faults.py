"""Damaged files and a full disk."""

from contextlib import contextmanager
from pathlib import Path

import pytest


def damage(path, at=0.5, size=64):
    """Invert some bytes, from that share of the file's length on."""
    content = bytearray(Path(path).read_bytes())
    start = int(len(content) * at)
    content[start : start + size] = bytes(255 - byte for byte in content[start : start + size])
    Path(path).write_bytes(content)


@contextmanager
def room_for(size):
    """No file can grow beyond `size` bytes. As on a full disk, a write takes what fits and the next one fails."""
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
