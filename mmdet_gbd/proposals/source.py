"""Where proposals come from: the stores that a config names, then a generator and its cache."""

import dataclasses
import functools
import json
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import xxhash
from filelock import FileLock
from joblib import cpu_count
from torch import Generator
from torch.utils.data import DataLoader
from tqdm import tqdm

from mmdet_gbd.datasets.images import DECODER_REVISION, read_image
from mmdet_gbd.datasets.proposal_file import no_proposals_for
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import cache_dir
from mmdet_gbd.proposals import search
from mmdet_gbd.proposals.boxes import MAX_PROPOSALS
from mmdet_gbd.proposals.rpn import RPNGenerator
from mmdet_gbd.proposals.store import ProposalStore, cached_stores, file_key, write_entries

_IMAGES_A_PART = 128  # the most that an interrupted run loses
_MAX_SIZE = 4000


def digest(value: Any) -> str:
    """A file name that stands for nested settings."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True, default=repr).encode())


@dataclasses.dataclass(frozen=True)
class Settings:
    """A config's `proposals` entry; docs/proposals.md explains each key."""

    store: str | Sequence[str] | None = None
    method: str | None = None
    size: int = search.DEFAULT_SIZE
    config: str | None = None
    checkpoint: str | None = None
    count: int = 2000
    ignore_orientation: bool = False

    @classmethod
    def parse(cls, entry: Mapping[str, Any] | None) -> "Settings":
        known = [field.name for field in dataclasses.fields(cls)]
        if not isinstance(entry or {}, Mapping) or set(entry or {}) - set(known):
            raise GBDError(f"proposals={entry!r}: expected a dictionary with keys among {', '.join(known)}.")
        settings = cls(**(entry or {}))
        for name, most in (("size", _MAX_SIZE), ("count", MAX_PROPOSALS)):
            value = getattr(settings, name)
            if not isinstance(value, int) or not 1 <= value <= most:
                raise GBDError(f"proposals.{name}={value}: expected a whole number from 1 to {most:,}.")
        method = settings.method or ("rpn" if settings.config or settings.checkpoint else None)
        if method not in (None, "selective_search", "rpn"):
            raise GBDError(f"proposals.method={method}: expected selective_search or rpn.")
        if method == "rpn" and not (settings.config and settings.checkpoint):
            raise GBDError("Proposals from an RPN need both proposals.config and proposals.checkpoint.")
        return dataclasses.replace(settings, method=method or (None if settings.store else "selective_search"))

    @property
    def store_paths(self) -> list[str]:
        paths = [self.store] if isinstance(self.store, str | Path) else self.store or []
        return [os.path.expanduser(path) for path in paths]


class ProposalSource:
    """Looks proposals up, and makes those that are missing."""

    def __init__(self, entry: Mapping[str, Any] | None = None) -> None:
        self.settings = settings = Settings.parse(entry)
        self._generate: Callable[[np.ndarray], np.ndarray] | None = None
        identity: list[Any] = []
        if settings.method == "rpn":
            self._generate = generator = RPNGenerator(str(settings.config), str(settings.checkpoint), settings.count)
            identity = generator.identity
        elif settings.method:
            self._generate = functools.partial(
                search.selective_search, size=settings.size, max_proposals=settings.count
            )
            identity = [search.REVISION, settings.size, settings.count]
        name = f"{settings.method or 'store'}-{digest([identity, DECODER_REVISION, settings.ignore_orientation])}"
        self.cache = cache_dir("proposals") / name
        self._latest: tuple[Any, np.ndarray] | None = None
        self._open()

    def _open(self) -> None:
        self._stores = [*map(ProposalStore, self.settings.store_paths), *cached_stores(self.cache)]
        self.files = [str(store.path) for store in self._stores]

    def stored(self, key: int) -> np.ndarray | None:
        """The boxes of the image with this `file_key`, if they have been made."""
        return next((boxes for store in self._stores if (boxes := store.get(key)) is not None), None)

    def boxes(self, image: str | np.ndarray) -> np.ndarray:
        """The boxes of an image file or BGR array, made now if need be."""
        if isinstance(image, np.ndarray):
            key: Any = image.shape, xxhash.xxh3_64_intdigest(image.tobytes())
        elif (stored := self.stored(key := file_key(image))) is not None:
            return stored
        if self._latest is None or self._latest[0] != key:  # Test-time augmentation asks once for each view.
            self._latest = key, self._make(image)
        return self._latest[1]

    def _make(self, image: str | np.ndarray) -> np.ndarray:
        if self._generate is None:
            raise self._missing(["an image given as an array" if isinstance(image, np.ndarray) else image])
        if isinstance(image, np.ndarray):
            return self._generate(image)
        return _from_file(self._generate, self.settings, image)

    def _missing(self, images: Sequence[str]) -> GBDError:
        return GBDError(
            f"{', '.join(self.settings.store_paths)}: {no_proposals_for(images)} Import proposals that cover them, or "
            "have the rest made: --cfg-options proposals.method=selective_search"
        )

    def complete(self, paths: Mapping[int, str]) -> None:
        """Make and cache what these images, given by `file_key`, still lack. Other processes wait their turn."""
        parts = self.cache / "parts"
        parts.mkdir(parents=True, exist_ok=True)
        with FileLock(self.cache / "write.lock"):
            self._open()
            lacking = [key for key in paths if self.stored(key) is None]
            if lacking and self._generate is None:
                raise self._missing([paths[key] for key in lacking])
            begun = {key for key, _ in _entries(parts)}
            todo = [key for key in lacking if key not in begun]
            if todo:
                made = zip(todo, self._make_all([paths[key] for key in todo], done=len(paths) - len(todo)), strict=True)
                while part := list(islice(made, _IMAGES_A_PART)):
                    write_entries(parts / f"{uuid.uuid4().hex}.gbdp", part)
            if begun or todo:
                write_entries(self.cache / f"{uuid.uuid4().hex}.gbdp", _entries(parts))
                for path in parts.iterdir():
                    path.unlink()
                self._open()

    def _make_all(self, paths: Sequence[str], done: int) -> Iterator[np.ndarray]:
        assert self._generate is not None, "checked by complete"
        # A network uses all cores, or the GPU, by itself.
        workers = 0 if self.settings.method == "rpn" or len(paths) < 8 else min(cpu_count(), len(paths) // 4)
        loader: DataLoader = DataLoader(
            paths,  # type: ignore[arg-type]
            batch_size=None,
            # Not a method: a spawned worker would be sent this object, with the contents of every store.
            collate_fn=functools.partial(_from_file, self._generate, self.settings),  # type: ignore[arg-type]
            num_workers=workers,
            generator=Generator(),
        )
        threads = cv2.getNumThreads()
        cv2.setNumThreads(0)  # OpenCV's threads do not survive the workers' fork.
        made = iter(loader)
        # OpenCV reports 0 as 1, and setting 1 joins its idle threads, which hangs in a process that was forked.
        cv2.setNumThreads(threads if threads > 1 else 0)
        yield from tqdm(made, f"Proposals ({self.settings.method})", done + len(paths), initial=done, unit="image")


def _from_file(generate: Callable[[np.ndarray], np.ndarray], settings: Settings, path: str) -> np.ndarray:
    return generate(read_image(path, upright=not settings.ignore_orientation))


def _entries(folder: Path) -> Iterator[tuple[int, np.ndarray]]:
    return chain.from_iterable(store.items() for store in cached_stores(folder))
