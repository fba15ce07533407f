"""From context features to scores and boxes: figure 3 of the paper.

R regions, K contexts, C channels, S pooled size, D features a context after the tail.
"""

from collections.abc import Mapping
from typing import Any

import torch
from mmdet.models.roi_heads import BBoxHead
from mmdet.registry import MODELS
from mmdet.utils import OptConfigType
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmdet_gbd.errors import GBDError
from mmdet_gbd.ops.runtime import even_split, join, widen

_ROOMY_BYTES = 20e9  # The paper's step takes 13.4 GB in float32 when nothing is recomputed.


def _on_large_gpu(values: Tensor) -> bool:
    """There, slices would save nothing that is needed, and take seven times as many operator calls."""
    return values.is_cuda and torch.cuda.get_device_properties(values.device).total_memory >= _ROOMY_BYTES


def _build_layers(cfg: Mapping[str, Any] | None, probe: Tensor) -> tuple[nn.Module, Tensor]:
    """Build layers that all contexts share, and find what they make of `probe`."""
    if cfg is None:
        return nn.Identity(), probe
    layers = MODELS.build(cfg, default_args={"in_features": probe.numel()} if cfg["type"] == "FCTail" else None)
    layers.eval()
    with torch.no_grad():
        probe = _last(layers(probe))
    layers.train()
    return layers, probe


def _last(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    return output[-1] if isinstance(output, tuple) else output


@MODELS.register_module()
class GBDBBoxHead(BBoxHead):
    """Block, shared tail, concatenation, classifier and per-class regression.

    Without a block it is the paper's concatenation baseline, and with one context it is plain Fast R-CNN. The loss of
    equations 8 to 11 is `BBoxHead`'s default: cross-entropy, plus smooth L1 on the foreground, averaged over regions.

    Args:
        in_channels: C.
        roi_feat_size: S.
        num_contexts: K. `GBDRoIHead` takes it from the extractor.
        stem: shared layers before the block, for pooling that comes earlier than the block does.
        block: a `GatedBiDirectionalNeck`, whose `in_channels` and `num_contexts` are filled in.
        tail: shared layers after the block: `BNInception`, `TimmTail`, `ResLayer` or `FCTail`. Maps are then averaged
            over space.
        dropout: on the concatenated features.
        recompute: if set, the stem, the block and the tail each keep the activations of only this many inputs at a
            time in training, and compute the others again for the backward pass.
        recompute_if_small: stands in for a missing `recompute`, except on a GPU of 20 GB or more.
        kwargs: as for `BBoxHead`.
    """

    def __init__(
        self,
        in_channels: int,
        roi_feat_size: int,
        num_contexts: int = 4,
        stem: OptConfigType = None,
        block: OptConfigType = None,
        tail: OptConfigType = None,
        dropout: float = 0.0,
        recompute: int | None = None,
        recompute_if_small: int | None = None,
        **kwargs: Any,
    ) -> None:
        stem_layers, probe = _build_layers(stem, torch.zeros(1, in_channels, roi_feat_size, roi_feat_size))
        sizes = {"in_channels": probe.shape[1], "num_contexts": num_contexts}
        tail_layers, probe = _build_layers(tail, probe)
        super().__init__(in_channels=num_contexts * probe.shape[1], roi_feat_size=1, **kwargs)
        self.context_shape = (num_contexts, in_channels, roi_feat_size, roi_feat_size)
        self.recompute = recompute
        self.recompute_if_small = recompute_if_small
        self.stem = stem_layers
        self.block = None if block is None else MODELS.build(block, default_args=sizes)
        self.tail = tail_layers
        self.dropout = nn.Dropout(dropout)

    def embed(self, contexts: Tensor) -> Tensor:
        """(R, K, C, S, S) to (R, K * D): what the classifier sees. One context may come as (R, C, S, S)."""
        if contexts.dim() == 4:
            contexts = contexts[:, None]
        if contexts.shape[1:] != self.context_shape:
            raise GBDError(
                f"GBDBBoxHead: expected {self.context_shape} a region, as (num_contexts, in_channels, roi_feat_size, "
                f"roi_feat_size), but the RoI extractor gives {tuple(contexts.shape[1:])}."
            )
        maps = self._run(self.stem, contexts.flatten(0, 1))
        if self.block is not None:
            maps = self._run(self.block, maps.reshape(*contexts.shape[:2], *maps.shape[1:])).flatten(0, 1)
        features = self._run(self.tail, maps)
        if features.dim() == 4:
            features = features.mean(dim=(2, 3))
        return features.reshape(contexts.shape[0], self.in_channels)

    def _limit_for(self, inputs: Tensor) -> int | None:
        if self.recompute or not self.recompute_if_small or _on_large_gpu(inputs):
            return self.recompute
        return self.recompute_if_small

    def _run(self, layers: nn.Module, inputs: Tensor) -> Tensor:
        limit = self._limit_for(inputs) if self.training else None
        if not limit or isinstance(layers, nn.Identity):
            return _last(layers(inputs))
        # The backward pass starts with the last slice, so recomputing that one would save nothing.
        *earlier, last = even_split(inputs, limit)
        outputs = [checkpoint(layers, part, use_reentrant=False) for part in earlier] + [layers(last)]
        return join([_last(output) for output in outputs])

    def forward(self, contexts: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (R, classes + 1) with the background last, and box deltas (R, classes * 4), both in float32."""
        features = self.dropout(self.embed(contexts))
        return widen(self.fc_cls(features)), widen(self.fc_reg(features))

    def loss(self, cls_score: Tensor, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        # Without regions `BBoxHead` gives no classification loss, and other ranks would wait for its gradient.
        return {"loss_cls": cls_score[:0].sum(), **super().loss(cls_score, *args, **kwargs)}
