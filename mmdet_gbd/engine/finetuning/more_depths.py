"""Starting a detector from one whose neck mixes fewer of the transformer's depths."""

from collections.abc import Sequence
from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdet_gbd.engine.ranks import bare_model
from mmdet_gbd.errors import GBDError

_MIX = "neck.mix.conv.weight"


@HOOKS.register_module()
class MoreDepthsHook(Hook):
    """Widens a starting checkpoint's `TokenPyramid` to the model's maps. The new ones start with weights of zero.

    Args:
        out_indices: those of the checkpoint's backbone. The model must have them all.
    """

    priority = "ABOVE_NORMAL"

    def __init__(self, out_indices: Sequence[int]) -> None:
        self.out_indices = tuple(out_indices)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        weights, own = checkpoint.get("state_dict", checkpoint), bare_model(runner).get_parameter(_MIX)
        if _MIX not in weights or weights[_MIX].shape == own.shape:
            return
        depths = list(runner.cfg.model.backbone.out_indices)
        wider = weights[_MIX].new_zeros(own.shape).unflatten(1, (len(depths), -1))
        places = [depths.index(depth) for depth in self.out_indices if depth in depths]
        if len(places) < len(self.out_indices) or wider[:, places].flatten(1, 2).shape != weights[_MIX].shape:
            raise GBDError(
                f"MoreDepthsHook: out_indices={self.out_indices} must be those of {runner.cfg.load_from}, and among "
                f"the model's {tuple(depths)}."
            )
        wider[:, places] = weights[_MIX].unflatten(1, (len(places), -1))
        weights[_MIX] = wider.flatten(1, 2)
