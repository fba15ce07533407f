"""Starting a detector at two resolutions from one that has only the transformer."""

from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdet_gbd.engine.ranks import bare_model
from mmdet_gbd.models.backbones.updates import updates_in

_ADDED = ("backbone.fine.", "neck.laterals.", "neck.fuse.")
_FIRST_DETAIL = 0.3  # At full strength, the new layers' noise would drown the features that the heads have learnt on.


@HOOKS.register_module()
class FineStreamHook(Hook):
    """Gives a starting checkpoint that has no fine stream the model's own, which is pretrained, and its new layers.

    It also gives it any low-rank updates that the model has, which start at zero.
    """

    priority = "ABOVE_NORMAL"

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        weights = checkpoint.get("state_dict", checkpoint)
        if runner.cfg.resume or any(key.startswith(_ADDED) for key in weights):
            return
        own = bare_model(runner).state_dict()
        weights.update(updates_in(own) | updates_in(weights))
        for key, value in own.items():
            if key.startswith(_ADDED):
                weights[key] = value * _FIRST_DETAIL if key.startswith("neck") and key.endswith("bn.weight") else value
