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
    with mock.patch.object(small_maps, "conv_by_cell", wraps=small_maps.conv_by_cell) as fast:
        assert torch.equal(conv(maps), expected)
        with torch.autocast("cpu", torch.bfloat16):
            assert relative_error(conv(maps), expected) < 0.02
    assert fast.call_count == calls
