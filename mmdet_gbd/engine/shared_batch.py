"""One batch size for all the processes of a run, so that a recipe means the same on one GPU as on eight."""

import itertools
from collections.abc import Iterator
from typing import Any

from mmdet.registry import DATA_SAMPLERS
from mmengine.dataset import InfiniteSampler
from mmengine.dist import get_dist_info
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten
from torch.utils.data import BatchSampler

from mmdet_gbd.engine.ranks import bare_model
from mmdet_gbd.errors import GBDError


@DATA_SAMPLERS.register_module()
class SharedBatchSampler(BatchSampler):
    """Gives this process its share of each step's `batch_size` images, upright or wide ones together.

    Where the batch does not divide, the processes take turns at the larger share. An epoch's last, incomplete step is
    left out, since some of them might have no image in it.
    """

    def __init__(self, sampler: Any, batch_size: int) -> None:
        self.rank, self.processes = get_dist_info()
        if batch_size < self.processes:
            raise GBDError(
                f"{self.processes} processes cannot share a step of {batch_size} images. Start fewer, or pass "
                f"--auto-scale-lr --cfg-options train_dataloader.batch_size={self.processes}"
            )
        self.endless = isinstance(sampler, InfiniteSampler)
        self.epoch_images = len(sampler) * (1 if self.endless else self.processes)
        super().__init__(sampler, batch_size if self.endless else min(batch_size, self.epoch_images), drop_last=True)

    def __len__(self) -> int:
        return max(1, self.epoch_images // self.batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        sampler: Any = self.sampler
        indices = iter(sampler)
        waiting: list[list[int]] = [[], []]
        for step in itertools.count() if self.endless else range(len(self)):
            places = range(step * self.batch_size, (step + 1) * self.batch_size)
            share = sum(place % self.processes == self.rank for place in places)
            while max(map(len, waiting)) < share and (index := next(indices, None)) is not None:
                image = sampler.dataset.get_data_info(index)
                waiting[image["width"] < image["height"]].append(index)
            fuller, other = sorted(waiting, key=len, reverse=True)
            yield [(fuller or other).pop(0) for _ in range(share)]


class SharedBatchHook(Hook):
    """Weighs a process's gradient by its share of the step, so that each image counts the same in their mean."""

    def before_train(self, runner: Runner) -> None:
        self._handle = bare_model(runner).register_forward_hook(self._weigh)

    def after_train(self, runner: Runner) -> None:
        self._handle.remove()

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        sampler = runner.train_dataloader.batch_sampler
        self._weight = len(data_batch["inputs"]) * sampler.processes / sampler.batch_size

    def _weigh(self, model: nn.Module, inputs: Any, losses: Any) -> None:
        for loss in tree_flatten(losses)[0]:
            if isinstance(loss, Tensor) and loss.requires_grad:
                loss.register_hook(lambda gradient: gradient * self._weight)


def share_batch(runner: Runner) -> list[Hook]:
    """The hooks that a distributed run with a `SharedBatchSampler` needs. It also corrects `auto_scale_lr`."""
    if not runner.distributed or not isinstance(runner.train_dataloader.batch_sampler, SharedBatchSampler):
        return []
    if "base_batch_size" in (scaling := runner.auto_scale_lr or {}):  # MMEngine takes `batch_size` to be a process's.
        runner.auto_scale_lr = {**scaling, "base_batch_size": scaling["base_batch_size"] * runner.world_size}
    return [SharedBatchHook()]
