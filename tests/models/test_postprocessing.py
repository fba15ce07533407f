import pytest
import torch
from mmdet.models.layers import multiclass_nms

from mmdet_gbd import GBDError
from mmdet_gbd.models.roi_heads.postprocessing import select_detections, weigh_by_objectness
from tests.helpers import random_rois

SETTINGS = dict(score_thr=0.2, nms=dict(type="nms", iou_threshold=0.3), max_per_img=9)


def regions(count, boxes_each=3):
    boxes = random_rois(count * boxes_each, 1, 50, 50)[:, 1:].reshape(count, boxes_each, 4)
    return torch.randn(count, 4).softmax(1), boxes


@pytest.mark.parametrize("boxes_each", [1, 3])
@pytest.mark.parametrize(
    "change", [{}, dict(max_per_img=-1), dict(score_thr=1), dict(nms=dict(SETTINGS["nms"], class_agnostic=True))]
)
def test_without_voting_it_selects_what_mmdetection_does(boxes_each, change, device):
    cfg, (scores, boxes) = SETTINGS | change, (values.to(device) for values in regions(60, boxes_each))
    expected, labels, pairs = multiclass_nms(boxes.flatten(1), scores, *cfg.values(), return_inds=True)
    found = select_detections(scores, boxes, cfg)
    assert torch.equal(found.boxes, expected[:, :4]) and torch.equal(found.scores, expected[:, 4])
    assert torch.equal(found.labels, labels) and torch.equal(found.regions, pairs // 3)


@pytest.mark.parametrize("boxes_each", [1, 2])
def test_voting_moves_a_kept_box_to_the_weighted_mean_of_its_class(boxes_each):
    boxes = torch.tensor([[10.0, 10, 50, 50], [14, 10, 54, 50], [12, 12, 50, 50], [60, 60, 90, 90]])
    scores = torch.tensor([[0.75, 0, 0.25], [0.25, 0, 0.75], [0, 0.5, 0.5], [0.2, 0, 0.8]])
    cfg = SETTINGS | dict(score_thr=0.01, vote_iou=0.6)
    found = select_detections(scores, boxes[:, None].repeat(1, boxes_each, 1), cfg)
    assert (found.labels.tolist(), found.regions.tolist()) == ([0, 1, 0], [0, 2, 3])
    torch.testing.assert_close(found.boxes, torch.tensor([[11.0, 10, 51, 50], [12, 12, 50, 50], [60, 60, 90, 90]]))


def test_the_background_takes_what_objectness_removes():
    weighted = weigh_by_objectness(torch.tensor([[0.6, 0.2, 0.2]]), torch.tensor([0.25]), dict(objectness_power=0.5))
    torch.testing.assert_close(weighted, torch.tensor([[0.3, 0.1, 0.6]]))


@pytest.mark.parametrize(("power", "objectness"), [(-1, torch.ones(1)), (1, None), (1, torch.tensor([2.5]))])
def test_objectness_that_is_not_a_probability_is_refused(power, objectness):
    with pytest.raises(GBDError, match=f"objectness_power is {power}"):
        weigh_by_objectness(torch.ones(1, 2) / 2, objectness, dict(objectness_power=power))
