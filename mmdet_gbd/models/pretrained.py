"""ImageNet weights that load whole, or stop the run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mmdet.models.roi_heads import ResLayer
from mmengine.logging import print_log
from mmengine.model import BaseModule
from mmengine.registry import WEIGHT_INITIALIZERS
from mmengine.runner import CheckpointLoader
from torch import Tensor, nn

from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.state_dicts import mismatches, weights_of


class PretrainedModule(BaseModule):
    """A backbone whose `Pretrained` `init_cfg` must supply every weight, where MMEngine's would only log the gaps."""

    is_init: bool

    def fetch_weights(self, source: str) -> Mapping[str, Tensor]:
        return weights_of(CheckpointLoader.load_checkpoint(source, map_location="cpu", logger="current"))

    def init_weights(self) -> None:
        source = self.init_cfg.get("checkpoint") if isinstance(self.init_cfg, dict) else None
        if source is None:
            print_log(f"{type(self).__name__} has no pretrained weights in its init_cfg.", logger="current")
            super().init_weights()
        elif not self.is_init:
            with self._explained(source):
                self._load(self.fetch_weights(source), self.init_cfg.get("prefix", ""))
            self.is_init = True

    def _load(self, weights: Mapping[str, Tensor], prefix: str) -> None:
        wanted: dict[str, Any] = self.state_dict()
        given = {key.removeprefix(prefix).lstrip("."): value for key, value in weights.items()}
        # Some conversions from Caffe store vectors as (1, C).
        given = {
            key: value[0] if value.dim() == 2 and wanted[key].dim() == 1 else value
            for key, value in given.items()
            if key in wanted
        }
        if problems := mismatches(wanted, given):
            raise GBDError(f"it does not match: {problems}")
        self.load_state_dict(wanted | given)

    @contextmanager
    def _explained(self, source: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Hubs, HTTP clients and readers each have errors of their own.
            raise GBDError(
                f"Cannot start {type(self).__name__} from {source}: {str(error).rstrip('.')}. "
                "To use a local file, pass --cfg-options model.backbone.init_cfg.checkpoint=FILE; "
                "for random weights, model.backbone.init_cfg=None."
            ) from error


@WEIGHT_INITIALIZERS.register_module()
class BackboneWeightsInHead:
    """A detector's `init_cfg`: backbone layers that sit in the RoI head start from the backbone's `init_cfg`.

    One setting then names the weights for both parts of the network.
    """

    def __call__(self, detector: nn.Module) -> None:
        source = detector.get_submodule("backbone").init_cfg
        for module in detector.get_submodule("roi_head").modules():
            # A `ResLayer` that was given no `init_cfg` holds a list of random initialisers.
            if isinstance(module, PretrainedModule | ResLayer) and source and not isinstance(module.init_cfg, dict):
                module.init_cfg = source
