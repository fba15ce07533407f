import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from mmdet_gbd.ops.cpu import winograd
from mmdet_gbd.ops.cpu.winograd import best_tile, winograd_conv3x3
from tests.helpers import gradients, relative_error

small = st.integers(1, 15)


@given(st.integers(1, 5), small, small, small, small, st.integers(2, 7), st.integers(2, 5), st.booleans())
def test_winograd_and_its_gradients_are_the_direct_ones(count, channels, outputs, height, width, tall, wide, last):
    maps = torch.randn(count, channels, height, width)
    maps = maps.contiguous(memory_format=torch.channels_last) if last else maps
    inputs = [t.requires_grad_() for t in (maps, torch.randn(outputs, channels, 3, 3), torch.randn(outputs))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "maps_at_once", lambda *_: 2)
        patch.setattr(winograd, "_has_few_tiles", lambda *_: count % 2)
        actual = winograd_conv3x3(*inputs, (tall, wide))
        actual = [actual, *gradients(actual, inputs)]
    expected = F.conv2d(*(t.double() for t in inputs), padding=1)
    for ours, theirs in zip(actual, [expected, *gradients(expected.float(), inputs)], strict=True):
        assert relative_error(ours, theirs) < 1e-4


def test_winograd_is_chosen_only_where_it_pays():
    assert best_tile(torch.Size([100, 608, 14, 14]), 608) is not None
    assert best_tile(torch.Size([1, 608, 14, 14]), 608) is None
    assert best_tile(torch.Size([2000, 64, 7, 7]), 64) is None


def test_bfloat16_maps_get_float32_arithmetic_and_gradients():
    maps = torch.randn(3, 8, 14, 14).bfloat16().requires_grad_()
    weight, bias = torch.randn(8, 8, 3, 3, requires_grad=True), torch.randn(8, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        result = winograd_conv3x3(maps, weight, bias, (5, 7))
    expected = F.conv2d(maps.float(), weight, bias, padding=1).bfloat16()
    assert result.dtype == torch.bfloat16
    assert relative_error(result, expected) < 0.01
    assert relative_error(gradients(result, weight)[0], gradients(expected, weight)[0]) < 1e-4
