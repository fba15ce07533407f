"""The baselines, each made from our own model so that both have the same weights."""

import copy
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

from mmdet_gbd.errors import GBDError
from mmdet_gbd.models import GatedBiDirectionalNeck, GBDCascadeRoIHead, GBDStandardRoIHead
from mmdet_gbd.ops.plain import PlainMessagePassing
from mmdet_gbd.ops.pooling import RoIAlign, RoIPool


class PlainNeck(nn.Module):
    """A `GatedBiDirectionalNeck` on the literal equations, in PyTorch's default memory order."""

    def __init__(self, source: GatedBiDirectionalNeck) -> None:
        super().__init__()
        self.blocks = copy.deepcopy(source.blocks)
        block: Any
        for block in self.blocks:
            if not block.passing.outward.messages:
                raise GBDError("A block with messages=False has no plain version to compare with.")
            block.passing = PlainMessagePassing(block.passing)

    def forward(self, contexts: Tensor) -> Tensor:
        h = [context.contiguous() for context in contexts.unbind(1)]
        for block in self.blocks:
            h = block(h)
        return torch.stack(h, dim=1)


def _plain_layer(layer: nn.Module) -> nn.Module:
    if isinstance(layer, GatedBiDirectionalNeck):
        return PlainNeck(layer)
    if isinstance(layer, RoIPool):
        return torchvision.ops.RoIPool(layer.output_size, layer.spatial_scale)
    if isinstance(layer, RoIAlign):
        return torchvision.ops.RoIAlign(layer.output_size, layer.spatial_scale, layer.sampling_ratio, layer.aligned)
    return layer


def without_screening(detector: Any) -> Any:
    """A copy that sends every proposal through the block."""
    detector = copy.deepcopy(detector)
    detector.roi_head.test_cfg["screen_thr"] = 0
    return detector


def plain_detector(detector: Any) -> Any:
    """A copy with the literal block, torchvision's pooling, no screen and no recomputation."""
    detector = without_screening(detector)
    for parent in list(detector.modules()):
        for name, child in parent.named_children():
            setattr(parent, name, _plain_layer(child))
        for extra in ("screen", "recompute", "recompute_if_small"):
            if hasattr(parent, extra):
                setattr(parent, extra, None)
    return detector


def stock_detector(detector: Any) -> Any:
    """A copy of a drop-in with MMDetection's own RoI head again."""
    if not isinstance(detector.roi_head, GBDStandardRoIHead | GBDCascadeRoIHead):
        raise GBDError(f"--against stock needs a drop-in config, and this has a {type(detector.roi_head).__name__}.")
    detector = copy.deepcopy(detector)
    del detector.roi_head.gbd
    detector.roi_head.__class__ = type(detector.roi_head).__bases__[-1]
    return detector
