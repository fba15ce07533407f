"""The pass that fills the feature cache, so that every later step takes the same time."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from mmcv.transforms import RandomChoice
from mmengine.dataset import Compose, pseudo_collate
from mmengine.runner import Runner
from tqdm import tqdm

from mmdet_gbd.datasets.fitted import tile_size
from mmdet_gbd.engine.ranks import bare_model
from mmdet_gbd.engine.tiled_scoring import TiledModel


def views_of(steps: Sequence[Callable]) -> Iterator[Compose]:
    """One pipeline for each way through the `RandomChoice`s among `steps`."""
    choices = [step.transforms if isinstance(step, RandomChoice) else [step] for step in steps]
    return (Compose(list(chosen)) for chosen in itertools.product(*choices))


def reading_order(counts: dict[str, int]) -> list[tuple[str, int]]:
    """Each split's indices, shuffled and interleaved, so that any start of the list is a fair sample of each split."""
    random = np.random.default_rng(0)
    places = [
        (rank / count, split, int(index))
        for split, count in counts.items()
        for rank, index in enumerate(random.permutation(count))
    ]
    return [(split, index) for _, split, index in sorted(places)]


@torch.no_grad()
def read_pictures(runner: Runner, datasets: dict[str, Any], deadline: float) -> dict[str, list[int]]:
    """Run the frozen layers on the `train` and `val` pictures until the `deadline`, and give the indices of those."""
    model = bare_model(runner).eval()
    tiled = TiledModel(model, runner.cfg, "val") if tile_size(runner.cfg) else None
    views = {split: list(views_of(dataset.pipeline.transforms)) for split, dataset in datasets.items()}
    read: dict[str, list[int]] = {split: [] for split in datasets}
    order = reading_order({split: len(dataset) for split, dataset in datasets.items()})
    with tqdm(order, "Reading", unit="picture") as bar:
        for split, index in bar:
            if time.monotonic() > deadline and all(read.values()):
                break
            if split == "val" and tiled:
                tiled.val_step(pseudo_collate([datasets[split][index]]))
            else:
                for sample in filter(None, (view(datasets[split].get_data_info(index)) for view in views[split])):
                    model.extract_feat(model.data_preprocessor(pseudo_collate([sample]), True)["inputs"])
            read[split].append(index)
    return {split: sorted(indices) for split, indices in read.items()}
