import pytest
import torch
from mmdet.registry import MODELS

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.benchmark.baselines import plain_detector
from mmdet_gbd.benchmark.workloads import random_batch
from mmdet_gbd.models.roi_heads import screening
from mmdet_gbd.models.score_average import score_proposals
from tests.helpers import DEMO, random_rois, relative_error


@pytest.fixture
def detector(device):
    return MODELS.build(load_config(DEMO).model).to(device)


def losses_of(detector, batch):
    return detector(**detector.data_preprocessor(batch, True), mode="loss")


@pytest.mark.parametrize("empty", [[], ["gt_instances"], ["proposals"], ["gt_instances", "proposals"]])
def test_every_weight_gets_a_gradient_without_objects_or_proposals(detector, empty):
    batch = random_batch(detector, 2, (64, 64), 10)
    for sample in batch["data_samples"]:
        for name in empty:
            setattr(sample, name, getattr(sample, name)[:0])
    loss, _ = detector.parse_losses(losses_of(detector, batch))
    loss.backward()
    assert loss.isfinite()
    assert [name for name, weight in detector.named_parameters() if weight.grad is None] == []


def test_the_callers_proposals_are_left_alone(detector):
    data = detector.data_preprocessor(random_batch(detector, 1, (64, 64), 10), True)
    detector(**data, mode="loss")
    assert data["data_samples"][0].proposals.keys() == ["bboxes"]


def test_the_screen_trains_nothing_but_itself(detector):
    losses = losses_of(detector, random_batch(detector, 1, (64, 64), 10))
    (losses["screen_loss_cls"] + losses["screen_loss_bbox"]).backward()
    assert all((weight.grad is not None) == (".screen." in name) for name, weight in detector.named_parameters())


def test_an_image_without_proposals_has_no_detections(detector):
    batch = random_batch(detector, 2, (64, 64), 10)
    batch["data_samples"][0].proposals = batch["data_samples"][0].proposals[:0]
    with torch.no_grad():
        assert [len(sample.pred_instances) > 0 for sample in detector.eval().test_step(batch)] == [False, True]


@torch.no_grad()
def test_screened_regions_keep_their_cheap_prediction_and_the_rest_are_exact(detector, device, monkeypatch):
    head, feats = detector.eval().roi_head, [torch.randn(2, 64, 32, 32, device=device)]
    rois = random_rois(41, 2, 64, 64, device)
    exact = plain_detector(detector).roi_head._bbox_forward(feats, rois)
    cheap = dict(zip(exact, head.screen(feats, rois), strict=True))
    foreground = 1 - cheap["cls_score"].softmax(1)[:, -1]
    between = foreground.unique()[-20:-18].mean().item()
    monkeypatch.setattr(screening, "_POOLED_ELEMENTS_ON_CPU", 6 * 4 * 16 * 49)
    monkeypatch.setattr(screening, "_POOLED_ELEMENTS_ON_GPU", 6 * 4 * 16 * 49)
    seen = []
    head.bbox_head.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    for threshold, count in ((0, 41), (between, (foreground > between).sum()), (1.1, 0)):
        seen.clear()
        head.test_cfg.screen_thr = threshold
        for name, values in head._bbox_forward(feats, rois).items():
            assert relative_error(values, exact[name].where(foreground[:, None] >= threshold, cheap[name])) < 1e-4
        assert sum(seen) == count
        assert max(seen, default=0) <= 6


@torch.no_grad()
def test_objectness_scales_each_proposals_classes(detector):
    data = detector.eval().data_preprocessor(random_batch(detector, 3, (64, 64), 10), False)
    samples, feats = data["data_samples"], detector.extract_feat(data["inputs"])
    proposals = [sample.proposals[:count] for sample, count in zip(samples, (10, 0, 4), strict=True)]
    plain = score_proposals(detector, feats, samples, proposals)
    detector.roi_head.test_cfg.objectness_power = 0.5
    with pytest.raises(GBDError, match="needs proposals with scores"):
        score_proposals(detector, feats, samples, proposals)
    for one in proposals:
        one.scores = torch.linspace(0, 1, len(one)).to(one.bboxes)
    weighed = score_proposals(detector, feats, samples, proposals)
    for before, after, one in zip(plain, weighed, proposals, strict=True):
        torch.testing.assert_close(after.scores[:, :-1], before.scores[:, :-1] * one.scores.sqrt()[:, None])
        assert torch.equal(after.bboxes, before.bboxes)
