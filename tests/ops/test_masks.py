import pytest
import torch
from mmdet.models import FCNMaskHead
from mmengine.config import ConfigDict

from mmdet_gbd.ops.masks import paste_masks


@pytest.mark.parametrize("count", [1, 19])
def test_the_masks_are_mmdetections(count):
    logits = torch.randn(count, 1, 6, 6) * 3
    boxes = (torch.rand(count, 2, 2) * torch.tensor([70, 50]) - 5).sort(dim=1).values.flatten(1)
    head, meta = FCNMaskHead(0, in_channels=1, class_agnostic=True), {"scale_factor": (1, 1), "ori_shape": (40, 60)}
    expected = head._predict_by_feat_single(logits, boxes, None, meta, ConfigDict(mask_thr_binary=0.5), rescale=True)
    assert expected.any() and torch.equal(paste_masks(logits[:, 0].sigmoid(), boxes, 40, 60, 0.5), expected)


def test_no_boxes_and_a_box_without_area():
    assert paste_masks(torch.ones(0, 6, 6), torch.ones(0, 4), 4, 5, 0.5).shape == (0, 4, 5)
    assert not paste_masks(torch.ones(1, 6, 6), torch.tensor([[2.0, 1, 2, 3]]), 4, 5, 0.5).any()
