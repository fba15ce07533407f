import pytest
import torch
import torchvision

from mmdet_gbd import GBDError
from mmdet_gbd.models import MultiContextRoIExtractor
from tests.helpers import gradients, random_rois, relative_error

LAYERS = {
    "RoIPool": torchvision.ops.roi_pool,
    "RoIAlign": lambda *args: torchvision.ops.roi_align(*args, aligned=True),
}


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("strides", [[8], [4, 8, 16]])
@pytest.mark.parametrize("paddings", [(0.2,), (-0.2, 0.2, 0.8, 1.7, 3.0)])
def test_each_context_is_its_own_box_pooled_from_its_own_level(kind, strides, paddings, device):
    feats = [torch.randn(2, 3, 192 // stride, 256 // stride, device=device) for stride in strides]
    rois = random_rois(12, 2, 192, 256, device)
    pooled = MultiContextRoIExtractor(dict(type=kind, output_size=5), 3, strides, paddings)(feats, rois)
    assert pooled.shape == (12, len(paddings), 3, 5, 5)
    for roi, contexts in zip(rois.tolist(), pooled, strict=True):
        image, x1, y1, x2, y2 = roi
        for padding, context in zip(paddings, contexts, strict=True):
            x, y, w, h = (x1 + x2) / 2, (y1 + y2) / 2, (1 + padding) * (x2 - x1), (1 + padding) * (y2 - y1)
            level = min(sum((w * h) ** 0.5 >= limit for limit in (112, 224)), len(strides) - 1)
            box = torch.tensor([[image, x - w / 2, y - h / 2, x + w / 2, y + h / 2]], device=device)
            expected = LAYERS[kind](feats[level], box, 5, 1 / strides[level])[0]
            torch.testing.assert_close(context, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("count", [0, 1])
def test_every_level_gets_a_gradient_even_without_regions(kind, count, device):
    feats = [torch.randn(1, 3, 64 // stride, 64 // stride, device=device, requires_grad=True) for stride in (4, 8)]
    extractor = MultiContextRoIExtractor(dict(type=kind, output_size=2), 3, [4, 8])
    pooled = extractor(feats, torch.tensor([[0.0, 8, 8, 24, 24]], device=device)[:count])
    assert pooled.shape == (count, 4, 3, 2, 2)
    assert [bool(gradient.any()) for gradient in gradients(pooled, feats)] == [count == 1, False]


def test_half_precision_maps_keep_large_boxes_on_their_level(device):
    feats = [torch.full((1, 1, 1024 // s, 1024 // s), float(s), device=device).half() for s in (8, 16, 32, 64)]
    extractor = MultiContextRoIExtractor(dict(type="RoIPool", output_size=1), 1, [8, 16, 32, 64], (0.0, 1.0))
    assert extractor(feats, torch.tensor([[0.0, 300, 300, 600, 600]], device=device)).flatten().tolist() == [32, 64]


def test_reducing_the_map_equals_reducing_each_region():
    layer, feats = dict(type="RoIAlign", output_size=3), [torch.randn(1, 6, 20, 20)]
    narrow = MultiContextRoIExtractor(layer, 2, [4], in_channels=6)
    rois = torch.tensor([[0.0, 30, 30, 45, 50]])
    wide = MultiContextRoIExtractor(layer, 6, [4])(feats, rois)
    assert relative_error(narrow(feats, rois)[0], narrow.reduce(wide[0])) < 1e-5


@pytest.mark.parametrize("paddings", [(), (-1.0, 0.2), 0.2])
def test_impossible_paddings_are_refused(paddings):
    with pytest.raises(GBDError, match="paddings above -1"):
        MultiContextRoIExtractor(dict(type="RoIPool", output_size=2), 3, [4], paddings)
