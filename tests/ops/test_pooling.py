import pytest
import torch

from mmdet_gbd.compat.extension import has_compiled_mmcv
from mmdet_gbd.ops.pooling import RoIAlign, RoIPool
from tests.helpers import gradients, random_rois, relative_error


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
