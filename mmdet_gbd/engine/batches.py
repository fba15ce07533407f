"""A loader's batches as one endless stream, which can be entered at any step without loading the earlier ones."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from mmdet_gbd.engine.randomness import restoring_generators, seed_generators
from mmdet_gbd.errors import GBDError

_ORDER_SETTINGS = ("dataset", "batch_size", "shuffle", "sampler", "batch_sampler", "drop_last", "generator")


def sampler_of(loader: DataLoader) -> Any:
    """What orders the loader's images, before they are grouped into batches."""
    return getattr(loader.batch_sampler, "sampler", loader.batch_sampler)


def batches_from(loader: DataLoader, step: int, seed: Sequence[int]) -> Iterator[Any]:
    """The batches of an unused `loader`, epoch after epoch, without the first `step`.

    A batch's random augmentations depend only on `seed` and its step, and not on which worker loads it.
    """
    names = inspect.signature(DataLoader.__init__).parameters.keys() - {"self", *_ORDER_SETTINGS}
    settings = {name: getattr(loader, name) for name in names}
    jobs = enumerate(_index_batches(loader.batch_sampler, sampler_of(loader)))
    with _with_cached_sizes(sampler_of(loader)):
        for _ in range(step):
            next(jobs)
    dataset = _SeededBatches(loader.dataset, seed)
    return iter(DataLoader(dataset, batch_size=None, sampler=jobs, generator=torch.Generator(), **settings))


def _index_batches(batches: Any, sampler: Any) -> Iterator[list[int]]:
    for epoch in count():
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)
        indices = None
        for indices in batches:
            yield indices
        if indices is None:
            raise GBDError(
                "train_dataloader gives no batch: it has fewer images than batch_size, and drop_last is set."
            )


@contextmanager
def _with_cached_sizes(sampler: Any) -> Iterator[None]:
    """Grouping by aspect ratio unpickles a whole record for every index drawn, which for a million takes too long."""
    if not hasattr(getattr(sampler, "dataset", None), "get_data_info"):
        yield
        return
    dataset, sampler.dataset = sampler.dataset, _CachedSizes(sampler.dataset)
    try:
        yield
    finally:
        sampler.dataset = dataset


class _CachedSizes:
    """A dataset that reads each image's width and height only once."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._sizes: dict[int, _Record] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def __len__(self) -> int:
        return len(self._dataset)

    def get_data_info(self, index: int) -> Mapping[str, Any]:
        if index not in self._sizes:
            self._sizes[index] = _Record(self._dataset, index)
        return self._sizes[index]


class _Record(Mapping):
    """An image's record, of which only the size is kept in memory."""

    def __init__(self, dataset: Any, index: int) -> None:
        self._dataset, self._index = dataset, index
        self._size = {key: value for key, value in self._whole().items() if key in ("width", "height")}

    def _whole(self) -> dict[str, Any]:
        return self._dataset.get_data_info(self._index)

    def __getitem__(self, key: str) -> Any:
        return self._size[key] if key in self._size else self._whole()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole())

    def __len__(self) -> int:
        return len(self._whole())


class _SeededBatches(Dataset):
    """From a step and its images' indices to their samples."""

    def __init__(self, dataset: Dataset, seed: Sequence[int]) -> None:
        self._dataset = dataset
        self._seed = seed

    def __getitem__(self, job: tuple[int, Iterable[int]]) -> list[Any]:
        step, indices = job
        with restoring_generators():  # Without workers, this shares its random generators with the model.
            seed_generators([*self._seed, step])
            return [self._dataset[index] for index in indices]
