"""A second box head beside a RoI head's own: the cheap screen, or the drop-in's GBD branch."""

from collections.abc import Sequence

from mmdet.utils import ConfigType, OptConfigType
from mmengine.model import BaseModule
from torch import Tensor

from mmdet_gbd.models.bbox_heads.gbd_bbox_head import GBDBBoxHead
from mmdet_gbd.models.roi_extractors.multi_context import MultiContextRoIExtractor
from mmdet_gbd.models.roi_heads.screening import Prediction, predict_in_slices

_PREDICTION_FORMAT = ("num_classes", "bbox_coder", "reg_class_agnostic", "reg_decoded_bbox", "loss_cls", "loss_bbox")
_POOLED_SIZE = 7


class SideHead(BaseModule):
    """Reads the same maps as its host and predicts in the same format, so that it needs no settings for either.

    Args:
        host_extractor: the config of the host's RoI extractor.
        host_head: the config of the host's box head.
        channels: the maps are reduced to this width before RoIAlign.
        widths: of the fully connected tail.
        paddings: of the contexts.
        block: the message passing between them, if any.
    """

    def __init__(
        self,
        host_extractor: ConfigType,
        host_head: ConfigType,
        channels: int = 64,
        widths: Sequence[int] = (512, 512),
        paddings: Sequence[float] = (0.2,),
        block: OptConfigType = None,
    ) -> None:
        super().__init__()
        self.extractor = MultiContextRoIExtractor(
            {"type": "RoIAlign", "output_size": _POOLED_SIZE},
            channels,
            host_extractor["featmap_strides"],
            paddings,
            in_channels=host_extractor.get("in_channels") or host_extractor["out_channels"],
            finest_scale=host_extractor.get("finest_scale", 56),
        )
        shared = {key: host_head[key] for key in _PREDICTION_FORMAT if key in host_head}
        tail = {"type": "FCTail", "widths": widths}
        self.head = GBDBBoxHead(channels, _POOLED_SIZE, len(paddings), block=block, tail=tail, **shared)

    def forward(self, feats: Sequence[Tensor], rois: Tensor) -> Prediction:
        return predict_in_slices(self.extractor, self.head, feats, rois)

    def loss(self, name: str, prediction: Prediction, rois: Tensor, targets: Sequence[Tensor]) -> dict[str, Tensor]:
        """The host's losses for `prediction`, with `name` in front of each."""
        return {f"{name}_{key}": value for key, value in self.head.loss(*prediction, rois, *targets).items()}
