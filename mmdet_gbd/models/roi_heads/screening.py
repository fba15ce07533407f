"""Running the block only on the regions that may be objects, and on a bounded number of them at a time.

A prediction is a pair: logits (R, classes + 1) with the background last, and box deltas (R, 4) or (R, classes * 4).
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmdet_gbd.models.roi_extractors.multi_context import MultiContextRoIExtractor
from mmdet_gbd.ops.runtime import even_split

Prediction = tuple[Tensor, Tensor]

DEFAULT_SCREEN_THR = 0.2
_POOLED_ELEMENTS_ON_CPU = 48_000_000
_POOLED_ELEMENTS_ON_GPU = 128_000_000
_FEWEST_CHANNELS = 16  # R-CNN's crops have 3 channels, but the first layer turns each pixel into about 16 values.


def pooled_slices(extractor: MultiContextRoIExtractor, feats: Sequence[Tensor], rois: Tensor) -> Iterator[Tensor]:
    """The context features of `rois`, in slices whose size does not depend on how many there are."""
    maps = extractor.prepare(feats)
    height, width = extractor.roi_layers[0].output_size
    budget = _POOLED_ELEMENTS_ON_CPU if rois.device.type == "cpu" else _POOLED_ELEMENTS_ON_GPU
    channels = max(extractor.out_channels, _FEWEST_CHANNELS)
    for part in even_split(rois, budget // (extractor.num_contexts * channels * height * width)):
        yield extractor.pool(maps, part)


def predict_in_slices(
    extractor: MultiContextRoIExtractor, head: nn.Module, feats: Sequence[Tensor], rois: Tensor
) -> Prediction:
    logits, deltas = zip(*map(head, pooled_slices(extractor, feats, rois)), strict=True)
    return torch.cat(logits), torch.cat(deltas)


def screen_threshold(test_cfg: Mapping[str, Any] | None) -> float:
    """`screen_thr` of a detector's `test_cfg.rcnn`."""
    return (test_cfg or {}).get("screen_thr", DEFAULT_SCREEN_THR)


def refine(cheap: Prediction, threshold: float, costly: Callable[[Tensor], Prediction]) -> Prediction:
    """Replace the cheap prediction of each region whose chance of being an object is at least `threshold`.

    There is no fixed budget, so a crowded image sends on more regions than an empty one. The rest keep their cheap
    prediction, which costs far less accuracy than dropping them. `costly` gets the indices of the chosen regions.
    """
    logits, deltas = (values.float() for values in cheap)
    chosen = (1 - logits.softmax(dim=1)[:, -1] >= threshold).nonzero()[:, 0]
    if not len(chosen) and not torch.jit.is_tracing():  # A trace must also serve the pictures that have some.
        return logits, deltas
    better_logits, better_deltas = costly(chosen)
    return logits.index_copy(0, chosen, better_logits), deltas.index_copy(0, chosen, better_deltas)
