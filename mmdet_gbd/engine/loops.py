"""Iteration-based training that resumes at once."""

from collections.abc import Iterator
from typing import Any

from mmengine.config import Config
from mmengine.registry import LOOPS
from mmengine.runner import BaseLoop, IterBasedTrainLoop, Runner
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

from mmdet_gbd.datasets.configs import type_name
from mmdet_gbd.engine.batches import batches_from, sampler_of
from mmdet_gbd.errors import GBDError

_SAMPLER_SEED = "sampler_seed"  # Its key in the message hub, which every checkpoint holds.


class _EmptyLoader:
    """Given to MMEngine's constructor, which would start a real loader's workers and so use up the first batches."""

    def __init__(self, loader: DataLoader) -> None:
        self.dataset = loader.dataset

    def __iter__(self) -> Iterator[Any]:
        return iter(())


@LOOPS.register_module()
class ResumableIterLoop(IterBasedTrainLoop):
    """`IterBasedTrainLoop`, with its arguments, except that resuming loads none of the earlier batches.

    A resumed run gets the images and augmentations that an uninterrupted one would, given as many ranks and the same
    batch size. That holds even if the config sets no seed, or the number of workers has changed.
    """

    def __init__(self, runner: Runner, dataloader: DataLoader | dict, *args: Any, **kwargs: Any) -> None:
        BaseLoop.__init__(self, runner, dataloader)
        loader: DataLoader = self.dataloader  # type: ignore[has-type]
        if loader.batch_sampler is None or isinstance(loader.dataset, IterableDataset):
            raise GBDError("ResumableIterLoop needs a train_dataloader with a sampler and a batch_size.")
        super().__init__(runner, _EmptyLoader(loader), *args, **kwargs)  # type: ignore[arg-type]
        self.dataloader = loader

    def run(self) -> nn.Module:
        runner = self.runner
        self._keep_sampler_seed()
        runner.call_hook("before_train")
        runner.call_hook("before_train_epoch")
        batches = batches_from(self.dataloader, self.iter, (runner.seed, runner.rank))
        while self.iter < self.max_iters and not self.stop_training:
            runner.model.train()
            self.run_iter(next(batches))
            self._decide_current_val_interval()
            due = self.iter % self.val_interval == 0 or self.iter == self.max_iters
            if due and self.iter >= self.val_begin and runner.val_loop is not None:
                runner.val_loop.run()
        runner.call_hook("after_train_epoch")
        runner.call_hook("after_train")
        return runner.model

    def _keep_sampler_seed(self) -> None:
        """MMEngine builds the sampler before it reads the checkpoint, so an unseeded run's would shuffle anew."""
        sampler, hub = sampler_of(self.dataloader), self.runner.message_hub
        if getattr(sampler, "seed", None) is not None:
            if self.iter:
                sampler.seed = hub.get_info(_SAMPLER_SEED, sampler.seed)
            hub.update_info(_SAMPLER_SEED, int(sampler.seed))


def counts_steps(cfg: Config) -> bool:
    """Whether the config trains with MMEngine's iteration-based loop or ours."""
    loop = cfg.get("train_cfg") or {}
    if "type" in loop:
        return type_name(loop) in (IterBasedTrainLoop.__name__, ResumableIterLoop.__name__)
    return not loop.get("by_epoch", True)


def use_resumable_loop(cfg: Config) -> None:
    """Put `ResumableIterLoop` in the place of MMEngine's iteration-based loop, in place, if the loader allows it."""
    loader = cfg.get("train_dataloader") or {}
    if counts_steps(cfg) and loader.get("sampler") and loader.get("batch_size", 1):
        cfg.train_cfg.pop("by_epoch", None)
        cfg.train_cfg.type = ResumableIterLoop.__name__
