"""R-CNN's place for the pooling: before any layer."""

from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor


@MODELS.register_module()
class Pixels(BaseModule):
    """A backbone that gives the normalised image itself, at stride 1, so that pooling crops and warps pixels.

    Its `init_cfg` is for the layers in the RoI head, to which `BackboneWeightsInHead` hands it.
    """

    def init_weights(self) -> None:
        self.is_init = True

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (images,)
