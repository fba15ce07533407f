"""The proposal store: one memory-mapped file that gives an image's boxes by the content of its file.

docs/proposals.md specifies the layout.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import atomic_write
from mmdet_gbd.proposals.boxes import ranked_boxes

VERSION = 1
_MAGIC = b"GBDPROPS"
_HEADER = struct.Struct("<8sQQQ")  # magic, version, images, boxes
_BOX_BYTES, _INDEX_BYTES = 16, 24


def file_key(path: str | Path) -> int:
    """A hash of a file's bytes. It is the same wherever the file moves, and changes when the file does."""
    try:
        return xxhash.xxh3_64_intdigest(Path(path).read_bytes())
    except OSError as error:
        raise GBDError(f"{path}: cannot be read: {error.strerror}.") from error


class ProposalStore:
    """An open store. Processes that open the same file share its memory."""

    def __init__(self, path: str | Path) -> None:
        if not Path(path).is_file():
            raise GBDError(f"{path}: no such proposal store. `mmdet-gbd propose --out` writes one.")
        with open(path, "rb") as file:
            magic, version, images, boxes = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
            if magic != _MAGIC:
                raise GBDError(f"{path}: not a proposal store. `mmdet-gbd propose --import` converts other formats.")
            data = np.asarray(np.memmap(file, mode="r"))
        if version != VERSION:
            raise GBDError(f"{path}: the store has version {version}, and this release reads version {VERSION}.")
        index_start = _HEADER.size + boxes * _BOX_BYTES
        if len(data) != index_start + images * _INDEX_BYTES:
            raise GBDError(f"{path}: the store is cut short or damaged.")
        self._boxes = data[_HEADER.size : index_start].view("<f4").reshape(boxes, 4)
        self._keys, self._starts, self._stops = data[index_start:].view("<u8").reshape(3, images)
        if (self._keys[1:] <= self._keys[:-1]).any() or ((self._starts > self._stops) | (self._stops > boxes)).any():
            raise GBDError(f"{path}: the store's index is damaged.")

    def __len__(self) -> int:
        return len(self._keys)

    def get(self, key: int) -> np.ndarray | None:
        """The read-only (N, 4) boxes of the image with this `file_key`, if it is here."""
        row = self._keys.searchsorted(np.uint64(key))
        if row == len(self) or int(self._keys[row]) != key:
            return None
        return self._boxes[self._starts[row] : self._stops[row]]

    def items(self) -> Iterator[tuple[int, np.ndarray]]:
        for key, start, stop in zip(self._keys, self._starts, self._stops, strict=True):
            yield int(key), self._boxes[start:stop]


def write_entries(path: str | Path, entries: Iterable[tuple[int, np.ndarray]]) -> None:
    """Stream (key, boxes) pairs into a store, which appears whole or not at all. Of equal keys, the first wins."""
    spans: dict[int, tuple[int, int]] = {}
    total = 0
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        file.seek(_HEADER.size)
        for key, boxes in entries:
            if key not in spans:
                file.write(boxes.astype("<f4").tobytes())
                spans[key] = total, total + len(boxes)
                total += len(boxes)
        file.write(np.array([(key, *spans[key]) for key in sorted(spans)], "<u8").T.tobytes())
        file.seek(0)
        file.write(_HEADER.pack(_MAGIC, VERSION, len(spans), total))


def write_store(path: str | Path, boxes_by_image: Mapping[Any, Any]) -> None:
    """Write a store from known boxes.

    Args:
        boxes_by_image: from an image file's path to its (N, 4) boxes, best first, or (N, 5) with the score last.
    """
    entries = ((file_key(image), ranked_boxes(boxes, origin=str(image))) for image, boxes in boxes_by_image.items())
    write_entries(path, entries)
