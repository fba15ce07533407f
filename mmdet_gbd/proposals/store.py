"""The proposal store: one memory-mapped file that gives an image's boxes by the content of its file.

docs/proposals.md specifies the layout.
"""

import contextlib
import struct
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import atomic_write
from mmdet_gbd.outputs import write_output
from mmdet_gbd.proposals.boxes import ranked_boxes

VERSION = 2
_MAGIC = b"GBDPROPS"
_HEADER = struct.Struct("<8sQQQ")  # magic, version, images, boxes
_BOX_BYTES = 16
_INDEX_ROWS = {1: 3, 2: 4}  # by version: keys, starts, stops, and from 2 on a checksum of each image's boxes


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
        if version not in _INDEX_ROWS:
            raise GBDError(f"{path}: the store has version {version}, and this release reads up to version {VERSION}.")
        self.path = path
        index_start = _HEADER.size + boxes * _BOX_BYTES
        index_stop = index_start + images * _INDEX_ROWS[version] * 8
        index = data[index_start:index_stop]
        ending = xxhash.xxh3_64_digest(index.data) if version > 1 else b""
        if len(data) != index_stop + len(ending) or data[index_stop:].tobytes() != ending:
            raise GBDError(f"{path}: the store is cut short or damaged.")
        self._boxes = data[_HEADER.size : index_start].view("<f4").reshape(boxes, 4)
        self._keys, self._starts, self._stops, *checksums = index.view("<u8").reshape(_INDEX_ROWS[version], images)
        self._checksums = checksums[0] if checksums else None
        if (self._keys[1:] <= self._keys[:-1]).any() or ((self._starts > self._stops) | (self._stops > boxes)).any():
            raise GBDError(f"{path}: the store's index is damaged.")

    def __len__(self) -> int:
        return len(self._keys)

    def get(self, key: int) -> np.ndarray | None:
        """The read-only (N, 4) boxes of the image with this `file_key`, if it is here."""
        row = self._keys.searchsorted(np.uint64(key))
        if row == len(self) or int(self._keys[row]) != key:
            return None
        boxes = self._boxes[self._starts[row] : self._stops[row]]
        if self._checksums is None or int(self._checksums[row]) == xxhash.xxh3_64_intdigest(boxes.tobytes()):
            return boxes
        self._found_damage()
        return None

    def _found_damage(self) -> None:
        raise GBDError(f"{self.path}: the store is damaged: an image's boxes do not match their checksum.")

    def items(self) -> Iterator[tuple[int, np.ndarray]]:
        return ((key, boxes) for key in map(int, self._keys) if (boxes := self.get(key)) is not None)


class _CachedStore(ProposalStore):
    def _found_damage(self) -> None:
        """The image counts as absent, so its boxes are made again."""


def cached_stores(folder: Path) -> Iterator[ProposalStore]:
    """The stores in a folder of the cache, without whatever is damaged. One that does not open is deleted."""
    for path in sorted(folder.glob("*.gbdp")):
        try:
            store = _CachedStore(path)
        except GBDError:
            store = None
        if store is not None:
            yield store
        else:  # Outside the handler, whose traceback keeps the file mapped: Windows would not delete it.
            with contextlib.suppress(OSError):
                path.unlink()


def write_entries(path: str | Path, entries: Iterable[tuple[int, np.ndarray]], keep_earlier: bool = False) -> None:
    """Stream (key, boxes) pairs into a store, which appears whole or not at all. Of equal keys, the first wins."""
    spans: dict[int, tuple[int, int, int]] = {}
    total = 0
    with (write_output if keep_earlier else atomic_write)(path) as scratch, scratch.open("wb") as file:
        file.seek(_HEADER.size)
        for key, boxes in entries:
            if key not in spans:
                file.write(content := boxes.astype("<f4").tobytes())
                spans[key] = total, total + len(boxes), xxhash.xxh3_64_intdigest(content)
                total += len(boxes)
        index = np.array([(key, *spans[key]) for key in sorted(spans)], "<u8").T.tobytes()
        file.write(index + xxhash.xxh3_64_digest(index))
        file.seek(0)
        file.write(_HEADER.pack(_MAGIC, VERSION, len(spans), total))


def write_store(path: str | Path, boxes_by_image: Mapping[Any, Any]) -> None:
    """Write a store from known boxes. A different file at `path` is kept under another name.

    Args:
        boxes_by_image: from an image file's path to its (N, 4) boxes, best first, or (N, 5) with the score last.
    """
    entries = ((file_key(image), ranked_boxes(boxes, origin=str(image))) for image, boxes in boxes_by_image.items())
    write_entries(path, entries, keep_earlier=True)
