import random
from itertools import islice

import numpy as np
import pytest
import torch
from mmdet.datasets.samplers import AspectRatioBatchSampler
from mmengine.config import Config
from mmengine.dataset import DefaultSampler, InfiniteSampler
from mmengine.model import BaseModel
from mmengine.runner import Runner
from torch.utils.data import BatchSampler, DataLoader

from mmdet_gbd import GBDError
from mmdet_gbd.datasets import loading
from mmdet_gbd.engine.batches import batches_from
from mmdet_gbd.engine.loops import use_resumable_loop
from mmdet_gbd.engine.shared_batch import SharedBatchSampler


class Images:
    """Each sample is its index and a draw from every generator that a transform might use."""

    def __init__(self, count=11):
        self.count, self.loads, self.lookups = count, 0, 0

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.loads += 1
        return index, random.random(), np.random.rand(), torch.rand(()).item()

    def get_data_info(self, index):
        self.lookups += 1
        return dict(width=1 + index % 3, height=2, of_three=index % 3 == 0)


class Recorder(BaseModel):
    def __init__(self):
        super().__init__()
        self.weight, self.batches = torch.nn.Parameter(torch.ones(())), []

    def forward(self):
        raise NotImplementedError

    def train_step(self, data, optim_wrapper):
        self.batches.append(data)
        return {}


def run(folder, loop, loader, resume=None, **settings):
    cfg = Config(dict(train_cfg=dict(loop, max_iters=14), train_dataloader=dict(loader, batch_size=3)))
    use_resumable_loop(cfg)
    runner = Runner(
        Recorder(),
        str(folder),
        train_dataloader=dict(cfg.train_dataloader, dataset=Images(), collate_fn=list),
        train_cfg=cfg.train_cfg,
        optim_wrapper=dict(optimizer=dict(type="SGD", lr=0.1)),
        default_hooks=dict(checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=9)),
        default_scope="mmdet",
        experiment_name=f"{folder.parent.name}-{folder.name}",
        load_from=resume and str(resume),
        resume=bool(resume),
        **settings,
    )
    return runner.train().batches, runner.train_dataloader.dataset.loads


@pytest.mark.parametrize("sampler", ["InfiniteSampler", "DefaultSampler"])
@pytest.mark.parametrize(
    ("loop", "batch_sampler", "workers", "diff_rank_seed"),
    [
        (dict(type="IterBasedTrainLoop"), dict(type="AspectRatioBatchSampler"), 2, False),
        (dict(by_epoch=False), None, 0, True),
        (dict(type="IterBasedTrainLoop"), dict(type="SharedBatchSampler"), 0, False),
    ],
)
def test_an_unseeded_run_resumes_with_the_same_batches(tmp_path, sampler, loop, batch_sampler, workers, diff_rank_seed):
    loader = dict(sampler=dict(type=sampler), batch_sampler=batch_sampler)
    randomness = dict(seed=None, diff_rank_seed=diff_rank_seed)
    whole, _ = run(tmp_path / "a", loop, dict(loader, num_workers=workers), randomness=dict(randomness))
    np.random.seed(1)
    rest, loads = run(tmp_path / "b", loop, loader, tmp_path / "a/iter_9.pth", randomness=dict(randomness))
    assert rest == whole[9:]
    assert loads == sum(map(len, rest))
    draws = [draw for batch in whole for sample in batch for draw in sample[1:]]
    assert len(set(draws)) == len(draws)


def loader_of(images, sampler, batch_size=3, drop_last=False):
    batches = AspectRatioBatchSampler(sampler(images, seed=5), batch_size, drop_last)
    return DataLoader(images, batch_sampler=batches, collate_fn=list)


@pytest.mark.parametrize("sampler", [InfiniteSampler, DefaultSampler])
@pytest.mark.parametrize("rank", [0, 1])
def test_each_rank_keeps_mmengines_order(sampler, rank, monkeypatch):
    monkeypatch.setattr("mmengine.dataset.sampler.get_dist_info", lambda: (rank, 2))
    stock, expected = loader_of(Images(), sampler).batch_sampler, []
    for epoch in range(12):
        stock.sampler.set_epoch(epoch)
        expected += islice(stock, 12)
    batches = islice(batches_from(loader_of(Images(), sampler), 7, (0, rank)), 5)
    assert [[sample[0] for sample in batch] for batch in batches] == expected[7:12]


@pytest.mark.parametrize("sampler", [InfiniteSampler, DefaultSampler])
def test_ranks_that_share_an_odd_batch_resume_with_their_own_shares(sampler, monkeypatch):
    def indices(rank, step):
        for module in ("mmengine.dataset.sampler", "mmdet_gbd.engine.shared_batch"):
            monkeypatch.setattr(f"{module}.get_dist_info", lambda: (rank, 2))
        images = Images()
        loader = DataLoader(images, batch_sampler=SharedBatchSampler(sampler(images, seed=5), 3), collate_fn=list)
        return [[sample[0] for sample in batch] for batch in islice(batches_from(loader, step, (0, rank)), 12 - step)]

    resumed = [indices(rank, 7) for rank in (0, 1)]
    assert resumed == [indices(rank, 0)[7:] for rank in (0, 1)]
    assert [len(first + second) for first, second in zip(*resumed, strict=True)] == [3] * 5


def test_a_late_step_reads_each_record_once_and_loads_one_batch():
    images = Images(500)
    next(batches_from(loader_of(images, InfiniteSampler, 12), 100_000, (0, 0)))
    assert images.lookups < 500 + 2 * 12
    assert images.loads == 12


def test_a_batch_sampler_may_read_more_than_the_size():
    class OnlyMultiples(BatchSampler):
        def __iter__(self):
            return ([index] for index in self.sampler if self.sampler.dataset.get_data_info(index).get("of_three"))

    images = Images()
    batches = OnlyMultiples(DefaultSampler(images, shuffle=False), 1, drop_last=False)
    ((index, *_),) = next(batches_from(DataLoader(images, batch_sampler=batches, collate_fn=list), 6, (0, 0)))
    assert index == 6


def test_loading_leaves_the_models_generators_alone():
    def draws(load):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        load()
        return Images()[0]

    assert draws(lambda: next(batches_from(loader_of(Images(), DefaultSampler), 0, (0, 0)))) == draws(lambda: None)


def test_a_loader_without_batches_is_an_error_and_not_a_hang():
    with pytest.raises(GBDError, match="fewer images than batch_size"):
        next(batches_from(loader_of(Images(2), DefaultSampler, drop_last=True), 0, (0, 0)))


@pytest.mark.parametrize("loop", [dict(type="EpochBasedTrainLoop"), dict(by_epoch=True), dict(type="MyLoop"), None])
def test_other_loops_stay(loop):
    cfg = Config(dict(train_cfg=loop, train_dataloader=dict(sampler=dict(type="DefaultSampler"))))
    use_resumable_loop(cfg)
    assert cfg.train_cfg == loop


def test_train_resumes_a_plain_iteration_based_config_without_reloading(cli, demo_config, monkeypatch):
    with demo_config.open("a") as file:
        file.write(
            "train_cfg = dict(_delete_=True, type='IterBasedTrainLoop', max_iters=4, val_interval=3)\n"
            "default_hooks = dict(checkpoint=dict(by_epoch=False, interval=3))\n"
            "log_processor = dict(by_epoch=False)\n"
        )
    loaded, read = [], loading.read_image
    monkeypatch.setattr(loading, "read_image", lambda path, upright: loaded.append(path) or read(path, upright=upright))

    def train(*arguments):
        loaded.clear()
        status, out, err = cli("train", demo_config, *arguments)
        assert status == 0, err
        return [path for path in loaded if "train" in path.rpartition("data")[2]], out.count("coco/bbox_mAP:")

    whole, validations = train()
    assert (len(whole), validations) == (16, 2)
    assert train("--resume", "work_dirs/tiny/iter_3.pth") == (whole[12:], 1)
