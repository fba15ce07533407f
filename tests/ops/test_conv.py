import ctypes
from unittest.mock import Mock

import torch
import torch.nn.functional as F

from mmdet_gbd.ops import conv as conv_module
from mmdet_gbd.ops import runtime
from mmdet_gbd.ops.conv import Conv3x3
from mmdet_gbd.ops.cpu.winograd import best_tile
from mmdet_gbd.ops.message_passing import MessagePassing
from tests.helpers import relative_error


def test_it_follows_its_weights_and_type_and_stores_nothing_else():
    conv, maps = Conv3x3(384, 384).eval(), torch.randn(24, 384, 14, 14)
    assert "Convolution" in conv(maps).grad_fn.name() and best_tile(maps.shape, 384)
    conv.weight.data.mul_(-2)
    assert relative_error(conv(maps), F.conv2d(maps, conv.weight, conv.bias, padding=1)) < 1e-4
    assert list(conv.state_dict()) == ["weight", "bias"]
    few = maps[:1].double()
    assert torch.equal(conv.double()(few), F.conv2d(few, conv.weight, conv.bias, padding=1))


def test_only_a_call_of_its_own_changes_the_allocator(monkeypatch):
    libc = Mock()
    monkeypatch.setattr(runtime, "ctypes", Mock(ctypes, CDLL=lambda name: libc))
    monkeypatch.setattr(runtime, "platform", Mock(libc_ver=lambda: ("glibc", "2.36")))
    monkeypatch.setattr(conv_module, "best_tile", lambda *args, **kwargs: (2, 2))
    runtime.keep_freed_memory.cache_clear()
    sum(MessagePassing(4, 2)(list(torch.randn(2, 3, 4, 5, 5)))).sum().backward()
    libc.mallopt.assert_not_called()
    runtime.keep_freed_memory.__wrapped__()  # Past the cache, which would make later calls do nothing.
    libc.mallopt.assert_called()
