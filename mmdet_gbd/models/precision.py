"""Keeping MMDetection's own heads right under autocast."""

from typing import Any

from mmdet.models import AnchorHead, BBoxHead, SingleRoIExtractor
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from mmdet_gbd.ops.runtime import widen


def _widen_last(module: nn.Module, *inputs_then_outputs: Any) -> Any:
    return tree_map_only(Tensor, widen, inputs_then_outputs[-1])


def keep_geometry_in_float32(model: nn.Module) -> None:
    """MMDetection's extractor rounds boxes to the features' type, and MMCV's compiled NMS refuses bfloat16 scores.

    In float32 this changes nothing.
    """
    for module in model.modules():
        if type(module) is SingleRoIExtractor:
            module.register_forward_pre_hook(_widen_last)
        elif isinstance(module, AnchorHead | BBoxHead):
            module.register_forward_hook(_widen_last)
