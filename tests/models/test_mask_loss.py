import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmdet.structures.mask import BitmapMasks

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.engine.finetuning.mask_branch import add_mask_branch
from tests.models.test_two_resolutions import images, levels, proposals


@pytest.fixture(scope="module", params=["faster_rcnn_gbd_dinov2_voc07", "faster_rcnn_gbd_dinov2_fine_voc07"])
def settings(request):
    cfg = load_config(request.param)
    add_mask_branch(cfg)
    head = cfg.model.roi_head
    head.bbox_head.tail.widths = head.screen.widths = (8,)
    return {**head, "train_cfg": cfg.model.train_cfg.rcnn, "test_cfg": cfg.model.test_cfg.rcnn}


def train_once(settings, *filled):
    """Each image has an object for each number, which fills its mask. Gives the head, its losses and mask RoIs."""
    samples = images(*map(len, filled))
    for sample, values in zip(samples, filled, strict=True):
        masks = np.array(values, np.uint8).reshape(-1, 1, 1) * np.ones((64, 128), np.uint8)
        sample.gt_instances.masks = BitmapMasks(masks, 64, 128)
    head, seen = MODELS.build(settings), []
    head.mask_roi_extractor.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1]))
    return head, head.loss(levels(), proposals(6, 2), samples), seen[0]


def test_only_objects_with_a_mask_teach_masks(settings):
    _, losses, rois = train_once(settings, [0, 1, 0], [0])
    assert losses["loss_mask"] > 0
    assert len(rois) == 2  # The object's own box, and its proposal
    torch.testing.assert_close(rois, torch.tensor([[0.0, 51, 11, 71, 31]] * 2), atol=2, rtol=0)


def test_an_image_gives_no_more_regions_than_it_may(settings):
    _, _, rois = train_once(
        {**settings, "train_cfg": type(settings["train_cfg"])(settings["train_cfg"], mask_regions=3)}, [1, 1, 1], [1]
    )
    assert rois[:, 0].tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("filled", [([0, 0], [0]), ([], [])])
def test_a_batch_without_masks_leaves_no_weight_without_a_gradient(settings, filled):
    head, losses, _ = train_once(settings, *filled)
    losses["loss_mask"].backward()
    assert losses["loss_mask"] == 0
    assert not any(weight.grad.any() for weight in head.mask_head.parameters())
    assert all(values.isfinite().all() for values in head.mask_head.buffers())
