import pytest
import torch
from mmdet.models.task_modules import MaxIoUAssigner, PseudoSampler, RandomSampler
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmdet_gbd.errors import GBDError
from mmdet_gbd.models import batch_sampling
from mmdet_gbd.models.batch_sampling import Matches, Objects, check_settings, match, sample


def random_boxes(*shape):
    corners = torch.rand(*shape, 2) * 40
    return torch.cat([corners, corners + 10 + torch.rand(*shape, 2) * 30], dim=-1)


def image(objects, ignored):
    return DetDataSample(
        gt_instances=InstanceData(bboxes=random_boxes(objects), labels=torch.arange(objects)),
        ignored_instances=InstanceData(bboxes=random_boxes(ignored)),
    )


@pytest.mark.parametrize("pairs", [1, 2**20], ids=["sliced", "whole"])
@pytest.mark.parametrize("low_quality", [False, True])
@pytest.mark.parametrize("counts", [(7, 0, 2), (0, 0, 0)])
def test_matches_are_those_of_mmdetection(counts, low_quality, pairs, monkeypatch):
    monkeypatch.setattr(batch_sampling, "_PAIRS_ON_CPU", pairs)
    torch.manual_seed(0)
    assigner = MaxIoUAssigner(0.7, 0.3, min_pos_iou=0.3, match_low_quality=low_quality, ignore_iof_thr=0.5)
    images, priors = [image(count, count // 4) for count in counts], random_boxes(3, 200)
    usable = torch.rand(3, 200) < 0.8
    matches = match(priors, usable, Objects.of(images), assigner)
    assert not (matches.positive | matches.negative)[~usable].any()
    found = torch.where(matches.positive, matches.objects + 1, matches.negative.long() - 1)
    for one, boxes, rows, own in zip(images, priors, usable, found, strict=True):
        expected = assigner.assign(InstanceData(priors=boxes[rows]), one.gt_instances, one.ignored_instances)
        assert torch.equal(own[rows], expected.gt_inds)


def test_a_sample_has_its_share_of_positives_and_is_filled_up_with_negatives():
    torch.manual_seed(0)
    places = torch.arange(50)
    positive = places < torch.tensor([20, 2, 20, 0])[:, None]
    negative = places >= torch.tensor([25, 25, 47, 50])[:, None]
    indices, chosen = sample(Matches(positive, negative, places.expand(4, -1)), RandomSampler(16, 0.25))
    assert chosen.positive.sum(dim=1).tolist() == [4, 2, 4, 0]
    assert chosen.negative.sum(dim=1).tolist() == [12, 14, 3, 0]
    assert torch.equal(chosen.objects, indices)
    assert positive.gather(1, indices)[chosen.positive].all()


def test_another_sampler_is_refused():
    with pytest.raises(GBDError, match="got MaxIoUAssigner and PseudoSampler"):
        check_settings(None, MaxIoUAssigner(0.5, 0.5), PseudoSampler())
