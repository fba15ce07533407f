import itertools
import math
import pkgutil
import sys

import mmcv.ops
import pytest
import torch
import torchvision

from mmdet_gbd import GBDError
from mmdet_gbd.compat import kernels
from mmdet_gbd.compat.extension import has_compiled_mmcv
from tests.helpers import gradients, random_rois

compiled = pytest.mark.skipif(not has_compiled_mmcv(), reason="needs a compiled MMCV")
lite = pytest.mark.skipif(has_compiled_mmcv(), reason="MMCV is compiled")


def use_our_kernels(monkeypatch):
    for name in ("nms", "roi_align", "roi_pool"):
        monkeypatch.setattr(sys.modules[f"mmcv.ops.{name}"], "ext_module", kernels)


def test_mmengine_can_tell_whether_the_extension_is_compiled():
    assert bool(pkgutil.find_loader("mmcv._ext")) == has_compiled_mmcv()


@compiled
def test_a_compiled_extension_is_left_alone():
    assert sys.modules["mmcv._ext"].__file__.endswith((".so", ".pyd"))


@compiled
@pytest.mark.parametrize("offset", [0, 1])
def test_nms_is_compiled_mmcvs(offset, monkeypatch):
    boxes, scores = random_rois(300, 1, 30, 30)[:, 1:].contiguous(), torch.rand(300)
    expected = mmcv.ops.nms(boxes, scores, 0.4, offset, score_threshold=0.1)
    use_our_kernels(monkeypatch)
    torch.testing.assert_close(mmcv.ops.nms(boxes, scores, 0.4, offset, score_threshold=0.1), expected)


@compiled
@pytest.mark.parametrize(("sampling_ratio", "aligned"), itertools.product([0, 2], [False, True]))
def test_roi_align_is_compiled_mmcvs(sampling_ratio, aligned, monkeypatch):
    maps, rois = torch.randn(2, 3, 11, 17, requires_grad=True), random_rois(40, 2, 44, 68)

    def results():
        pooled = mmcv.ops.RoIAlign((3, 5), 0.25, sampling_ratio, aligned=aligned)(maps, rois)
        return pooled, gradients(pooled, maps)

    expected = results()
    use_our_kernels(monkeypatch)
    torch.testing.assert_close(results(), expected, atol=1e-4, rtol=0)


@lite
def test_roi_align_and_nms_are_supplied(device):
    maps, rois = torch.randn(2, 3, 11, 17, device=device, requires_grad=True), random_rois(40, 2, 44, 68, device)
    actual, expected = mmcv.ops.RoIAlign(3, 0.25)(maps, rois), torchvision.ops.roi_align(maps, rois, 3, 0.25, 0, True)
    torch.testing.assert_close((actual, gradients(actual, maps)), (expected, gradients(expected, maps)))
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]], device=device)
    assert mmcv.ops.nms(boxes, boxes.new_tensor([0.5, 0.9, 0.7]), 0.5)[1].tolist() == [1, 2]


def test_roi_pool_rounds_each_bin_outwards(device, monkeypatch):
    """MMCV has no CPU kernel to compare with, so this spells out its rule."""
    use_our_kernels(monkeypatch)
    maps, rois = torch.randn(2, 3, 9, 11, device=device, requires_grad=True), random_rois(10, 2, 36, 44, device)

    def cells(start, end, index):
        start, step = start / 4, (end + 1 - start) / 4 / 2
        return slice(max(0, math.floor(start + index * step)), max(0, math.ceil(start + (index + 1) * step)))

    expected = torch.zeros(10, 3, 2, 2, device=device)
    for (row, (image, x1, y1, x2, y2)), i, j in itertools.product(enumerate(rois.tolist()), (0, 1), (0, 1)):
        window = maps[int(image), :, cells(y1, y2, i), cells(x1, x2, j)]
        if window.numel():
            expected[row, :, i, j] = window.amax(dim=(1, 2))
    actual = mmcv.ops.RoIPool(2, 0.25)(maps, rois)
    torch.testing.assert_close((actual, gradients(actual, maps)), (expected, gradients(expected, maps)))


@lite
def test_any_other_op_fails_by_name_when_called():
    with pytest.raises(GBDError, match="'softnms' is not available"):
        mmcv.ops.soft_nms(torch.rand(2, 4), torch.rand(2))
