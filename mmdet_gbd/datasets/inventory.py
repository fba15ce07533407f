"""The size, hash and thumbnail of a dataset's pictures, cached so that a file is decoded again only if it changes."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import xxhash
from joblib import cpu_count
from PIL import Image
from tqdm import tqdm

from mmdet_gbd.datasets.images import DECODER_REVISION, read_image
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import atomic_write, cache_dir

_THUMBNAIL_SIDE = 12
_MAX_THREADS = 8
_ROW = np.dtype(
    [(field, "<u8") for field in ("name", "stamp", "width", "height", "digest")]
    + [("thumbnail", f"V{_THUMBNAIL_SIDE**2}")]
)


class Facts(NamedTuple):
    """A picture's size as loaded, a hash of its pixels, and the bytes of a tiny grey version."""

    width: int
    height: int
    digest: int
    thumbnail: bytes


def inspect_pictures(paths: Iterable[str]) -> tuple[dict[str, Facts], dict[str, str]]:
    """By path: the facts of the pictures that can be read, and the message for each of the others."""
    by_folder = defaultdict(list)
    for path in dict.fromkeys(paths):
        by_folder[os.path.dirname(path)].append(path)
    facts: dict[str, Facts] = {}
    caches, todo = {}, []
    for folder, files in by_folder.items():
        rows = caches[folder] = _load(folder)
        for path in files:
            name, stamp = xxhash.xxh3_64_intdigest(os.fsencode(os.path.basename(path))), _stamp(path)
            if name in rows and rows[name][1] == stamp:
                facts[path] = Facts(*rows[name][2:])
            else:
                todo.append((path, name, stamp))

    faults, changed = {}, set()
    try:
        # `catch_warnings` in the decoders is not thread-safe and can leave filters set. This one restores them.
        with warnings.catch_warnings(), ThreadPoolExecutor(min(cpu_count(), _MAX_THREADS)) as pool:
            results = pool.map(_inspect, [path for path, _, _ in todo])
            progress = tqdm(results, "Checking pictures", len(todo), unit="image", delay=2, leave=False)
            for found, (path, name, stamp) in zip(progress, todo, strict=True):
                if isinstance(found, str):
                    faults[path] = found  # Not cached, since the cause may be temporary.
                else:
                    facts[path], folder = found, os.path.dirname(path)
                    caches[folder][name] = (name, stamp, *found)
                    changed.add(folder)
    finally:
        for folder in changed:
            _save(folder, caches[folder])
    return facts, faults


def _inspect(path: str) -> Facts | str:
    try:
        pixels = read_image(path)
    except GBDError as error:
        return str(error)
    height, width = pixels.shape[:2]
    grey = Image.fromarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY))
    thumbnail = grey.resize((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BILINEAR)
    return Facts(width, height, xxhash.xxh3_64_intdigest(pixels.data, seed=width), thumbnail.tobytes())


def _stamp(path: str) -> int:
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return 0
    return xxhash.xxh3_64_intdigest(f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}".encode())


def _cache_file(folder: str) -> Path:
    return cache_dir("pictures") / xxhash.xxh3_128_hexdigest(
        os.fsencode(os.path.abspath(folder)), seed=DECODER_REVISION
    )


def _load(folder: str) -> dict[int, tuple]:
    """A folder's rows by name. A cache file that is missing or fails its checksum has none."""
    try:
        content = _cache_file(folder).read_bytes()
    except OSError:
        return {}
    if content[:8] != xxhash.xxh3_64_digest(content[8:]):
        return {}
    rows: list[Any] = np.frombuffer(content, _ROW, offset=8).tolist()
    return {row[0]: row for row in rows}


def _save(folder: str, rows: dict[int, tuple]) -> None:
    content = np.array(list(rows.values()), _ROW).tobytes()
    with suppress(OSError, GBDError), atomic_write(_cache_file(folder)) as scratch:  # A run can do without the cache.
        scratch.write_bytes(xxhash.xxh3_64_digest(content) + content)
