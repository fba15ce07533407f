import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

from mmdet_gbd.compat.extension import has_compiled_mmcv
from mmdet_gbd.ops.pooling import RoIAlign, RoIPool, _max_by_tables, bin_cells
from tests.helpers import gradients, random_rois, relative_error

sides = st.integers(1, 23)


@given(sides, sides, st.integers(1, 14), st.sampled_from([0, 1, 2]), st.booleans())
def test_separable_align_and_its_gradient_are_torchvisions(height, width, size, sampling_ratio, aligned):
    maps = torch.randn(3, 4, height, width, dtype=torch.float64, requires_grad=True)
    rois = random_rois(20, 3, 8 * height, 8 * width).double()
    rois[0, 3:] = rois[0, 1:3]
    actual = RoIAlign(size, 1 / 8, sampling_ratio, aligned)(maps, rois)
    expected = torchvision.ops.roi_align(maps, rois, size, 1 / 8, sampling_ratio, aligned)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(gradients(actual, maps), gradients(expected, maps))


@given(sides, sides, st.integers(5, 14))
def test_max_by_tables_is_torchvisions_exactly(height, width, size):
    maps = torch.randn(2, 3, height, width)
    rois = random_rois(200, 2, 16 * height, 16 * width)
    rois[:100, 1:] = (rois[:100, 1:] / 8).round() * 8  # Exact halves, of both signs
    assert torch.equal(_max_by_tables(maps, rois, size, 1 / 16), torchvision.ops.roi_pool(maps, rois, size, 1 / 16))


class WithoutFloat64(TorchFunctionMode):
    """As on Apple's GPUs."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        assert getattr(result, "dtype", None) != torch.float64, function
        return result


def test_ends_round_as_in_c_without_float64():
    halves = torch.tensor([0.5, 1.5, 2.5, 1023.5, 2**23 - 0.5, 2**23 + 1])
    ends = torch.cat([halves, halves.nextafter(torch.zeros(1)), halves.nextafter(2 * halves)])
    rounded = (ends.double() + 0.5).floor().long()
    with WithoutFloat64():
        first, _ = bin_cells(torch.stack([ends, ends], dim=1), 1, 2**24)
    assert torch.equal(first[:, 0], rounded)


@pytest.mark.parametrize("layer", [RoIPool(3, 0.25), RoIAlign(3, 0.25)])
class TestEitherLayer:
    def test_outside_the_map_is_zero(self, layer, device):
        rois = torch.tensor([[0.0, -90, -90, -30, -30], [0, 4, 4, 20, 20]], device=device)
        pooled = layer(torch.ones(1, 2, 8, 8, device=device), rois)
        torch.testing.assert_close(pooled.mean(dim=(1, 2, 3)).cpu(), torch.tensor([0.0, 1.0]))

    def test_no_regions_still_give_a_gradient(self, layer, device):
        maps = torch.randn(1, 2, 8, 8, device=device, requires_grad=True)
        pooled = layer(maps, torch.empty(0, 5, device=device))
        assert pooled.shape == (0, 2, 3, 3)
        assert not gradients(pooled, maps)[0].any()

    @pytest.mark.parametrize("side", [40, 300])
    def test_autocast_does_not_round_the_boxes(self, layer, side, device):
        maps = torch.randn(1, 2, side, side, device=device).bfloat16()
        corner = torch.rand(30, 2) * 8 + 4 * side - 30
        rois = torch.cat([torch.zeros(30, 1), corner, corner + 13], dim=1).to(device)
        with torch.autocast(device.type, torch.bfloat16):
            pooled = layer(maps, rois)
        assert pooled.dtype == torch.bfloat16
        assert relative_error(pooled, layer(maps.float(), rois)) < 0.02


@pytest.mark.skipif(not has_compiled_mmcv(), reason="needs a compiled MMCV")
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_align_is_compiled_mmcvs(sampling_ratio):
    import mmcv.ops

    maps, rois = torch.randn(2, 4, 19, 13), random_rois(50, 2, 152, 104)
    expected = mmcv.ops.RoIAlign(7, 1 / 8, sampling_ratio)(maps, rois)
    assert relative_error(RoIAlign(7, 1 / 8, sampling_ratio)(maps, rois), expected) < 1e-5
