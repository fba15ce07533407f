"""An RPN that trains on a whole batch at once.

B images, A anchors an image over all levels, N sampled ones. Boxes are x1 y1 x2 y2.
"""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import RPNHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.utils import ConfigType, InstanceList, OptConfigType
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional
from torchvision.ops import batched_nms

from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.batch_sampling import Objects, check_settings, match, rows_at, sample
from mmdet_gbd.models.box_targets import box_loss_and_shares
from mmdet_gbd.ops.runtime import widen


def _by_anchor(levels: Sequence[Tensor], width: int) -> Tensor:
    """Each level's predictions to (B, A, width)."""
    return widen(torch.cat([level.permute(0, 2, 3, 1).reshape(len(level), -1, width) for level in levels], dim=1))


def _neighbourhoods(levels: Sequence[Tensor], cells: Tensor) -> Tensor:
    """The 3x3 values around `cells` (B, N), which count through all levels, as (B * N, C, 3, 3)."""
    values = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], dim=1)
    values = functional.pad(values, (0, 0, 1, 0))  # Row 0 is what lies beyond the edges.
    count, rows, channels = values.shape
    numbers = torch.arange(1, rows, device=cells.device).split([level[0, 0].numel() for level in levels])
    grids = [functional.pad(own.view(level.shape[2:]), [1] * 4) for own, level in zip(numbers, levels, strict=True)]
    around = torch.cat([grid.unfold(0, 3, 1).unfold(1, 3, 1).flatten(0, 1) for grid in grids])[cells]
    around = around + rows * torch.arange(count, device=cells.device)[:, None, None, None]
    return values.flatten(0, 1).index_select(0, around.flatten()).view(-1, 3, 3, channels).permute(0, 3, 1, 2)


@MODELS.register_module()
class BatchedRPNHead(RPNHead):
    """`RPNHead`, with the same weights and inference, whose training step has no loop over the images.

    It learns from the anchors whose centres lie in the picture, whatever `allowed_border` is. Gradients are computed
    only at the sampled ones, which are about one in a hundred.

    Args:
        iou_power: a positive anchor's target is the IoU of its predicted box to this power, so that tighter proposals
            score higher. 0 gives the usual targets.
        kwargs: as for `RPNHead`.
    """

    def __init__(self, iou_power: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if iou_power < 0:
            raise GBDError(f"BatchedRPNHead: expected an iou_power of at least 0, got {iou_power}.")
        self.iou_power = iou_power
        if not self.use_sigmoid_cls or self.num_convs != 1:
            raise GBDError("BatchedRPNHead: expected num_convs=1, and a loss_cls with use_sigmoid=True.")
        if self.train_cfg:
            check_settings(self, self.assigner, self.sampler)

    def loss_and_predict(
        self, x: Sequence[Tensor], batch_data_samples: SampleList, proposal_cfg: OptConfigType = None
    ) -> tuple[dict[str, Tensor], InstanceList]:
        levels = self.prior_generator.grid_priors([level.shape[2:] for level in x], device=x[0].device)
        anchors = torch.cat(levels).expand(len(batch_data_samples), -1, -1)
        corners = anchors.new_tensor([one.img_shape[1::-1] for one in batch_data_samples])[:, None]  # (B, 1, 2)
        losses = self._losses(x, anchors, corners, Objects.of(batch_data_samples))
        with torch.no_grad():  # After the losses, or autocast would keep copies of the weights that have no gradient.
            scores, offsets = self(x)
            logits, deltas = _by_anchor(scores, 1)[..., 0], _by_anchor(offsets, 4)
            counts = [len(level) for level in levels]
            return losses, self._proposals(logits, deltas, anchors, corners, counts, proposal_cfg or self.test_cfg)

    def _predict_at(self, x: Sequence[Tensor], indices: Tensor) -> list[Tensor]:
        """The logits (B * N, 1) and deltas (B * N, 4) of the anchors at `indices` (B, N)."""
        conv, count = self.rpn_conv, self.num_base_priors
        hidden = functional.conv2d(_neighbourhoods(x, indices // count), conv.weight, conv.bias).relu()
        outputs = (widen(layer(hidden)).view(len(hidden), count, -1) for layer in (self.rpn_cls, self.rpn_reg))
        return [rows_at(cells, indices.view(-1, 1) % count)[:, 0] for cells in outputs]

    def _losses(self, x: Sequence[Tensor], anchors: Tensor, corners: Tensor, objects: Objects) -> dict[str, Tensor]:
        inside = ((anchors[..., :2] + anchors[..., 2:]) / 2 < corners - 0.5).all(dim=2)
        indices, matches = sample(match(anchors, inside, objects, self.assigner), self.sampler)
        (logits, deltas), anchors = self._predict_at(x, indices), rows_at(anchors, indices).flatten(0, 1)
        loss_bbox, share = box_loss_and_shares(self, anchors, deltas, matches, objects, self.iou_power)
        counted = (matches.positive | matches.negative).flatten().float()
        loss_cls = self.loss_cls(logits, share[:, None], counted[:, None], avg_factor=counted.sum().clamp(min=1))
        return {"loss_rpn_cls": loss_cls, "loss_rpn_bbox": loss_bbox}

    def _proposals(
        self, logits: Tensor, deltas: Tensor, anchors: Tensor, corners: Tensor, counts: list[int], cfg: ConfigType
    ) -> InstanceList:
        """`counts` are the levels' numbers of anchors. One NMS serves all levels of all images."""
        limit = cfg["nms_pre"] if cfg.get("nms_pre", -1) > 0 else max(counts)
        best = [level.topk(min(limit, level.shape[1])).indices for level in logits.split(counts, dim=1)]
        indices = torch.cat([own + sum(counts[:level]) for level, own in enumerate(best)], dim=1)
        groups = torch.cat([torch.full_like(own, level) for level, own in enumerate(best)], dim=1)
        groups = groups + len(counts) * torch.arange(len(groups), device=groups.device)[:, None]

        boxes = self.bbox_coder.decode(*(rows_at(values, indices).flatten(0, 1) for values in (anchors, deltas)))
        boxes = boxes.view(*indices.shape, 4).clamp(min=0).minimum(corners.repeat(1, 1, 2))
        large = (boxes[..., 2:] - boxes[..., :2] > cfg.get("min_bbox_size", -1)).all(dim=2)
        scores = logits.gather(1, indices).sigmoid().masked_fill(~large, -1)
        kept = batched_nms(boxes.flatten(0, 1), scores.flatten(), groups.flatten(), cfg["nms"]["iou_threshold"])
        scores = torch.full_like(scores, -1).flatten().scatter(0, kept, scores.flatten()[kept]).view_as(scores)

        scores, order = scores.topk(min(cfg["max_per_img"], scores.shape[1]))
        found = zip(rows_at(boxes, order), scores, (scores >= 0).sum(dim=1).tolist(), strict=True)
        return [InstanceData(bboxes=own[:count], scores=values[:count]) for own, values, count in found]
