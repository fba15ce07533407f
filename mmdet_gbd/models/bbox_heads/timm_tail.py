"""The last layers of a timm model as the shared tail."""

from typing import Any

from mmdet.registry import MODELS

from mmdet_gbd.models.backbones.timm_backbone import TimmBackbone
from mmdet_gbd.ops.cpu.small_maps import use_small_map_convs


@MODELS.register_module()
class TimmTail(TimmBackbone):
    """A convolutional timm model from its layer `first` to its last feature map.

    In a detector whose `init_cfg` is `BackboneWeightsInHead`, it starts from the backbone's weights.

    Args:
        model_name: the architecture, such as `'resnet18'`.
        first: such as `'layer4'`.
        kwargs: as for `TimmBackbone`.
    """

    def __init__(self, model_name: str, first: str, **kwargs: Any) -> None:
        super().__init__(model_name, out_indices=(-1,), **kwargs)
        for name in self._layers_before(first):
            delattr(self.model, name)
        use_small_map_convs(self.model)
