"""The ten regions of the multi-region detector (Gidaris and Komodakis, 2015), which section 4.3 compares with.

R regions, C channels, S pooled size. RoIs are rows of (image index, x1, y1, x2, y2) in image pixels.
"""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor

from mmdet_gbd.models.roi_extractors.multi_context import MultiContextRoIExtractor
from mmdet_gbd.ops.geometry import context_rois
from mmdet_gbd.ops.multi_region import half_rois, ring_pool

_SOLID = (1.0, 0.5)
_RINGS = ((0.3, 0.8), (0.5, 1.0), (0.8, 1.5), (1.0, 1.8))  # The scales of the hole and of the outer box.
_HALVES = 4


@MODELS.register_module()
class MultiRegionRoIExtractor(MultiContextRoIExtractor):
    """`(feats, rois)` to (R, 10, C, S, S), by max pooling of the first feature map.

    The regions are the box, its centre, its four halves, and four rings from small to large.

    Args:
        output_size: S.
        out_channels: C.
        featmap_stride: the map's stride.
    """

    def __init__(self, output_size: int, out_channels: int, featmap_stride: int) -> None:
        layer = {"type": "RoIPool", "output_size": output_size}
        super().__init__(layer, out_channels, [featmap_stride], paddings=[scale - 1 for scale in _SOLID])

    @property
    def num_contexts(self) -> int:
        return len(_SOLID) + _HALVES + len(_RINGS)

    def pool(self, maps: Sequence[Tensor], rois: Tensor) -> Tensor:
        layer = self.roi_layers[0]
        solid = torch.cat([context_rois(rois, self.paddings), half_rois(rois)], dim=1)
        holes, outer = (context_rois(rois, [ring[side] - 1 for ring in _RINGS]).flatten(0, 1) for side in (0, 1))
        whole = layer(maps[0], solid.flatten(0, 1))
        rings = ring_pool(maps[0], outer, holes, layer.output_size[0], layer.spatial_scale)
        return torch.cat([whole.unflatten(0, solid.shape[:2]), rings.unflatten(0, (len(rois), len(_RINGS)))], dim=1)
