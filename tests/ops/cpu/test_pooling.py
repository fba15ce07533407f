import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from mmdet_gbd.ops.cpu.pooling import max_by_tables
from mmdet_gbd.ops.pooling import RoIAlign
from tests.helpers import gradients, random_rois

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
    assert torch.equal(max_by_tables(maps, rois, size, 1 / 16), torchvision.ops.roi_pool(maps, rois, size, 1 / 16))
