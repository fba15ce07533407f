import math

import pytest
import torch
import torchvision

from mmdet_gbd.models import MultiRegionRoIExtractor
from mmdet_gbd.ops.geometry import context_rois
from mmdet_gbd.ops.multi_region import ring_pool
from tests.helpers import gradients, random_rois


def plain_ring(maps, outer, hole, size, scale):
    """Blank the hole in a copy of the map, and pool that."""
    x1, y1, x2, y2 = (math.floor(edge * scale + 0.5) for edge in hole[1:].tolist())
    rows, columns = torch.arange(maps.shape[2])[:, None], torch.arange(maps.shape[3])
    inside = (rows > y1) & (rows < y2) & (columns > x1) & (columns < x2)
    pooled = torchvision.ops.roi_pool(maps.masked_fill(inside, -1e9), outer[None], size, scale)
    return pooled.masked_fill(pooled == -1e9, 0)


@pytest.mark.parametrize("learning", [False, True])
def test_ring_pooling_leaves_out_the_hole(learning):
    maps = torch.randn(2, 3, 20, 28, requires_grad=learning)
    holes, outer = context_rois(random_rois(40, 2, 80, 112), (-0.2, 0.5)).unbind(1)
    pooled = ring_pool(maps, outer, holes, 4, 0.25)
    expected = torch.cat([plain_ring(maps, *pair, 4, 0.25) for pair in zip(outer, holes, strict=True)])
    assert torch.equal(pooled, expected)
    if learning:
        torch.testing.assert_close(gradients(pooled, [maps]), gradients(expected, [maps]))


def test_the_ten_regions():
    """The map holds x, y, -x and -y, so a region's maxima are its edges."""
    y, x = torch.meshgrid(torch.arange(100.0), torch.arange(100.0), indexing="ij")
    maps = 100 + torch.stack([-x, -y, x, y])[None]
    extractor = MultiRegionRoIExtractor(output_size=10, out_channels=4, featmap_stride=1)
    pooled = extractor([maps], torch.tensor([[0.0, 30, 40, 70, 60]]))[0]
    edges = (pooled.amax((2, 3)) - 100).abs().tolist()
    assert edges[:2] == [[30, 40, 70, 60], [40, 45, 60, 55]]
    assert edges[2:6] == [[30, 40, 50, 60], [50, 40, 70, 60], [30, 40, 70, 50], [30, 50, 70, 60]]
    assert edges[6:] == [[34, 42, 66, 58], [30, 40, 70, 60], [20, 35, 80, 65], [14, 32, 86, 68]]
    assert (pooled[:, 0, 5, 5] == 0).tolist() == [False] * 6 + [True] * 4
    assert extractor([maps], torch.zeros(0, 5)).shape == (0, 10, 4, 10, 10)
