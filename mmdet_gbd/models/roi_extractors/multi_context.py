"""Pooling each box at several context sizes.

R regions, K contexts, C channels, S pooled size. RoIs are rows of (image index, x1, y1, x2, y2) in image pixels.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import torch
from mmdet.models.roi_heads import SingleRoIExtractor
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmdet_gbd.errors import GBDError
from mmdet_gbd.ops.geometry import context_rois
from mmdet_gbd.ops.pooling import RoIAlign, RoIPool

_LAYERS = {"RoIAlign": RoIAlign, "RoIPool": RoIPool}


@MODELS.register_module()
class MultiContextRoIExtractor(SingleRoIExtractor):
    """`(feats, rois)` to (R, K, C, S, S).

    On a pyramid, each context box goes to the level that suits its own size. A wide context is meant to be seen at a
    lower resolution, and this way its bins cover as many cells as a tight context's do.

    Args:
        roi_layer: `dict(type='RoIPool', output_size=S)`, or `'RoIAlign'` with its `sampling_ratio` and `aligned`.
        out_channels: C.
        featmap_strides: the stride of each level that is pooled from, finest first.
        paddings: p of equation 1 for each context, from small to large.
        in_channels: if set, the maps have this many channels, and a 1x1 convolution takes them to C before pooling.
        finest_scale: boxes smaller than twice this use the finest level.
        sources: if set, the level that each context is pooled from, whatever its size.
    """

    def __init__(
        self,
        roi_layer: Mapping[str, Any],
        out_channels: int,
        featmap_strides: Sequence[int],
        paddings: Sequence[float] = (-0.2, 0.2, 0.8, 1.7),
        in_channels: int | None = None,
        finest_scale: int = 56,
        sources: Sequence[int] | None = None,
    ) -> None:
        super().__init__(roi_layer, out_channels, featmap_strides, finest_scale)
        if not isinstance(paddings, Sequence) or not paddings or min(paddings) <= -1:
            raise GBDError(f"MultiContextRoIExtractor: expected a list of paddings above -1, got {paddings!r}.")
        if sources is not None and (len(sources) != len(paddings) or not set(sources) <= set(range(self.num_inputs))):
            raise GBDError(
                f"MultiContextRoIExtractor: expected sources from 0 to {self.num_inputs - 1}, one for each of the "
                f"{len(paddings)} paddings, got {sources!r}."
            )
        self.paddings = tuple(paddings)
        self.sources = tuple(sources or ())
        self.reduce = nn.Conv2d(in_channels, out_channels, 1) if in_channels else nn.Identity()

    @property
    def num_contexts(self) -> int:
        return len(self.paddings)

    def build_roi_layers(self, layer_cfg: Mapping[str, Any], featmap_strides: Sequence[int]) -> nn.ModuleList:
        settings = {key: value for key, value in layer_cfg.items() if key not in ("type", "_scope_")}
        if layer_cfg["type"] not in _LAYERS:
            raise GBDError(f"MultiContextRoIExtractor: expected RoIAlign or RoIPool, got {layer_cfg['type']!r}.")
        layer = _LAYERS[layer_cfg["type"]]
        return nn.ModuleList(layer(spatial_scale=1 / stride, **settings) for stride in featmap_strides)

    def forward(self, feats: Sequence[Tensor], rois: Tensor) -> Tensor:
        return self.pool(self.prepare(feats), rois)

    def prepare(self, feats: Sequence[Tensor]) -> list[Tensor]:
        """The work that is done once an image, however many times `pool` is called."""
        if len(feats) < self.num_inputs:
            raise GBDError(f"MultiContextRoIExtractor: expected {self.num_inputs} feature maps, got {len(feats)}.")
        return [self.reduce(level) for level in feats[: self.num_inputs]]

    def pool(self, maps: Sequence[Tensor], rois: Tensor) -> Tensor:
        if self.sources:
            return self._pool_from_sources(maps, rois)
        boxes = context_rois(rois, self.paddings).flatten(0, 1)
        if self.num_inputs == 1:
            pooled = self.roi_layers[0](maps[0], boxes)
        else:
            # Every level is pooled, even for no boxes, so that all ranks of a distributed run use the same parameters.
            levels = self.map_roi_levels(boxes, self.num_inputs)
            members = [(levels == level).nonzero()[:, 0] for level in range(self.num_inputs)]
            parts = [
                layer(level, boxes[rows]) for layer, level, rows in zip(self.roi_layers, maps, members, strict=True)
            ]
            cells = torch.cat([part.permute(0, 2, 3, 1) for part in parts])
            pooled = cells.index_select(0, torch.cat(members).argsort()).permute(0, 3, 1, 2)
        return pooled.reshape(rois.shape[0], self.num_contexts, *pooled.shape[1:])

    def _pool_from_sources(self, maps: Sequence[Tensor], rois: Tensor) -> Tensor:
        runs = [(source, len(list(run))) for source, run in groupby(self.sources)]
        contexts = context_rois(rois, self.paddings).split([count for _, count in runs], dim=1)
        parts = []
        for (source, count), boxes in zip(runs, contexts, strict=True):
            cells = self.roi_layers[source](maps[source], boxes.flatten(0, 1)).permute(0, 2, 3, 1)
            parts.append(cells.reshape(rois.shape[0], count, *cells.shape[1:]))
        return torch.cat(parts, dim=1).permute(0, 1, 4, 2, 3)
