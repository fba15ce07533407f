"""That the configs of sections 4.2 and 4.3 are the networks that the paper describes."""

import pytest
import torch
from mmdet.registry import MODELS

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.files import CONFIG_ROOT
from mmdet_gbd.models import BNInception
from mmdet_gbd.models.roi_heads.screening import pooled_slices

ALL = (-0.2, 0.2, 0.8, 1.7)
# The paddings, and the block's parameters in units of one 3x3 filter bank from 608 channels to 608.
ABLATIONS = {
    **{f"padding_{padding}": ((padding,), 0) for padding in ALL},
    "padding_-0.2_0.2": ((-0.2, 0.2), 12),
    "padding_0.2_1.7": ((0.2, 1.7), 12),
    "padding_-0.2_0.2_1.7": ((-0.2, 0.2, 1.7), 20),
    "padding_-0.2_0.2_0.8_1.7": (ALL, 28),
    "concatenation": (ALL, 0),
    "no_gates": (ALL, 22),
    "no_gates_from_gated": (ALL, 22),
    "journal": (ALL, 14),
}


def weightless_head(name):
    with torch.device("meta"):
        return MODELS.build(load_config(name).model.roi_head)


def test_each_ablation_is_the_network_of_its_name():
    assert {path.stem for path in (CONFIG_ROOT / "gbd/ablations").glob("*.py")} == set(ABLATIONS)
    shapes = {}
    for name, expected in ABLATIONS.items():
        head = weightless_head(name)
        shapes[name] = {key: value.shape for key, value in head.state_dict().items()}
        block = sum(shape.numel() for key, shape in shapes[name].items() if ".block." in key)
        assert (head.bbox_roi_extractor.paddings, block // (9 * 608**2)) == expected, name
        assert (head.screen, head.bbox_head.fc_cls.weight.shape) == (None, (201, 1024 * len(expected[0])))
    gated = load_config("no_gates_from_gated").load_from.split("/")[1]
    assert shapes["no_gates_from_gated"] == {key: shape for key, shape in shapes[gated].items() if ".gate." not in key}


@pytest.fixture(scope="module")
def rcnn(tmp_path_factory):
    weights = tmp_path_factory.mktemp("weights") / "imagenet.pth"
    torch.save(BNInception(last="5b").state_dict(), weights)
    options = {"model.backbone.init_cfg.checkpoint": str(weights), "model.roi_head.bbox_head.block.inner_channels": 8}
    model = MODELS.build(load_config("rcnn_gbd_bninception_ilsvrc", options).model | {"_scope_": "mmdet"})
    model.init_weights()
    return model.eval(), torch.load(weights)


def test_rcnn_takes_all_its_layers_from_the_backbones_setting(rcnn):
    model, weights = rcnn
    head = model.roi_head.bbox_head
    torch.testing.assert_close(head.stem.state_dict() | head.tail.state_dict(), weights, rtol=0, atol=0)


@torch.no_grad()
def test_rcnn_crops_pixels_and_passes_messages_after_4d(rcnn):
    model, _ = rcnn
    image, roi = torch.randn(1, 3, 320, 320), torch.tensor([[0.0, 20, 10, 300, 290]])
    crops = model.roi_head.bbox_roi_extractor(model.extract_feat(image), roi)
    torch.testing.assert_close(crops[0, 0], image[0, :, 38:262, 48:272], atol=1e-3, rtol=0)  # 0.8 of 280 is 224.
    assert not crops[0, 3, :, :32].any()  # Beyond the image lies the mean colour.
    seen = []
    model.roi_head.bbox_head.block.register_forward_pre_hook(lambda _, given: seen.append(given[0].shape))
    assert model.roi_head.bbox_head(crops)[0].shape == (1, 201)
    assert seen == [(1, 4, 608, 14, 14)]


def test_rcnn_crops_few_regions_at_a_time(rcnn):
    rois = torch.tensor([[0.0, 4, 4, 20, 20]]).expand(2000, 5)
    assert len(next(pooled_slices(rcnn[0].roi_head.bbox_roi_extractor, [torch.zeros(1, 3, 32, 32)], rois))) <= 16
