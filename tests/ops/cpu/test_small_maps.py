from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from mmdet_gbd.ops.cpu import small_maps
from tests.helpers import gradients, relative_error


@pytest.mark.parametrize("size", [(1, 1), (3, 3), (2, 5), (6, 6), (7, 4)])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (1, 2), (3, 1), (3, 2), (5, 3)])
def test_it_is_a_convolution(size, kernel, stride):
    shapes = (2, 3, *size), (4, 3, kernel, kernel), (4,)
    given = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    ours, theirs = small_maps.conv_by_cell(*given, stride), F.conv2d(*given, stride, kernel // 2)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(gradients(ours, given), gradients(theirs, given))


@pytest.mark.parametrize(
    ("settings", "count", "calls"),
    [({}, 64, 1), ({}, 2, 0), ({"groups": 2}, 64, 0), ({"padding": 0}, 64, 0), ({"padding": 2, "dilation": 2}, 64, 0)],
)
def test_a_model_takes_it_only_where_it_applies(settings, count, calls):
    conv, maps = nn.Conv2d(8, 8, 3, **{"padding": 1, **settings}), torch.randn(count, 8, 3, 3)
    expected = conv(maps)
    small_maps.use_small_map_convs(conv)
    if not calls:
        assert torch.equal(conv(maps), expected)
    watch = mock.patch.object(small_maps, "conv_by_cell", wraps=small_maps.conv_by_cell)
    with watch as fast, torch.autocast("cpu", torch.bfloat16):
        assert relative_error(conv(maps), expected) < 0.02
    assert fast.call_count == calls


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    ("side", "kernel", "stride", "route"),
    [(3, 3, 1, "winograd_conv3x3"), (6, 3, 2, "conv_by_cell"), (6, 1, 2, "conv_by_cell"), (2, 3, 1, "conv_by_cell")],
)
def test_float32_keeps_its_results_and_gradients(side, kernel, stride, route, bias):
    conv = nn.Conv2d(8, 12, kernel, stride, kernel // 2, bias=bias)
    maps = torch.randn(64, 8, side, side, requires_grad=True)
    given, expected = [maps, *conv.parameters()], conv(maps)
    small_maps.use_small_map_convs(conv)
    with mock.patch.object(small_maps, route, wraps=getattr(small_maps, route)) as fast:
        ours = conv(maps)
    assert fast.call_count == 1
    for got, wanted in zip([ours, *gradients(ours, given)], [expected, *gradients(expected, given)], strict=True):
        assert relative_error(got, wanted) < 1e-5
