from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmengine.dataset import DefaultSampler, InfiniteSampler

from mmdet_gbd import GBDError
from mmdet_gbd.engine import SharedBatchSampler


class Pictures(list):
    def get_data_info(self, index):
        return {"width": 3, "height": 4 if self[index] else 2}


def on_each_rank(upright, processes, batch_size, kind=DefaultSampler):
    samplers = []
    for rank in range(processes):
        with pytest.MonkeyPatch.context() as patch:
            for module in ("mmengine.dataset.sampler", "mmdet_gbd.engine.shared_batch"):
                patch.setattr(f"{module}.get_dist_info", lambda rank=rank: (rank, processes))
            samplers.append(SharedBatchSampler(kind(Pictures(upright), seed=0), batch_size))
    return samplers


@given(st.lists(st.booleans(), min_size=1, max_size=90), st.integers(1, 12))
def test_every_step_has_the_whole_batch_and_every_process_some_of_it(upright, processes):
    samplers = on_each_rank(upright, processes, 12)
    steps = list(zip(*samplers, strict=True))
    padded = -(-len(upright) // processes) * processes
    assert {len(sampler) for sampler in samplers} == {len(steps)} == {max(1, padded // 12)}
    assert {sum(map(len, step)) for step in steps} == {min(12, padded)}
    assert all(share for step in steps for share in step)
    seen = [index for step in steps for share in step for index in share]
    assert len(seen) - len(set(seen)) <= padded - len(upright)


def test_an_endless_sampler_goes_on_with_pictures_of_one_shape_together():
    upright = [index % 3 == 0 for index in range(30)]
    steps = list(islice(zip(*on_each_rank(upright, 8, 12, InfiniteSampler), strict=True), 50))
    assert [sum(map(len, step)) for step in steps] == [12] * 50
    assert all(len({upright[index] for index in share}) == 1 for step in steps for share in step)


def test_more_processes_than_images_are_refused():
    with pytest.raises(GBDError, match=r"16 processes.*batch_size=16"):
        on_each_rank([True] * 40, 16, 12)
