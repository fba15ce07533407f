"""Wrappers that read a frozen module's output from a `FeatureStore` instead of computing it.

The preprocessor gives a `LazyBatch` in place of the normalised images. Each frozen module adds itself to the batch's
keys, and the first module that needs tensors loads them. A key thus covers the pixels and every module that they have
passed. On a miss an image is run alone, so that nothing stored depends on the padding of its batch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from mmdet.models.utils import samplelist_boxtype2tensor
from mmdet.structures import SampleList
from mmdet.structures.bbox import get_box_tensor
from mmdet.utils import InstanceList, OptConfigType
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmdet_gbd.engine.feature_cache.fingerprints import Fingerprint, digest
from mmdet_gbd.engine.feature_cache.store import FeatureStore
from mmdet_gbd.engine.feature_cache.wrapper import TransparentWrapper
from mmdet_gbd.models.backbones.two_resolution import TwoResolutionBackbone


@dataclass(frozen=True)
class LazyBatch:
    """A batch that has not been computed: a key for each image, and ways to get one image's tensors or all of them."""

    keys: Sequence[str]
    compute_one: Callable[[int], Any]
    load: Callable[[], Any]


class _Levels(tuple[Tensor, ...]):
    """A batch's (B, C, H, W) maps, which also keep each image's key and its own (H, W, C) maps for `CachedRPN`."""

    keys: Sequence[str]
    per_image: Sequence[Sequence[Tensor]]


def _padded_batch(maps: Sequence[Tensor]) -> Tensor:
    """(H, W, C) maps to (B, C, H, W), channels last, with zeros at the bottom and right."""
    height, width = (max(one.shape[dim] for one in maps) for dim in (0, 1))
    batch = maps[0].new_zeros(len(maps), height, width, maps[0].shape[2])
    for target, one in zip(batch, maps, strict=True):
        target[: one.shape[0], : one.shape[1]] = one
    return batch.permute(0, 3, 1, 2)


class LazyPreprocessor(TransparentWrapper):
    """A `DetDataPreprocessor` that prepares the samples, and normalises the images only when they are needed."""

    def __init__(self, preprocessor: nn.Module, settings: Any) -> None:
        super().__init__(preprocessor, settings_digest=digest(settings))

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        images, samples, shapes = data["inputs"], data["data_samples"], self._get_pad_shape(data)
        largest = tuple(max(sizes) for sizes in zip(*shapes, strict=True))
        for sample, shape in zip(samples, shapes, strict=True):
            sample.set_metainfo({"batch_input_shape": largest, "pad_shape": shape})
        if self.boxtype2tensor:
            samplelist_boxtype2tensor(samples)
        if self.pad_mask and training:
            self.pad_gt_masks(samples)

        def normalise(chosen: Sequence[Tensor]) -> Tensor:
            return self.wrapped({"inputs": chosen})["inputs"]

        keys = [digest([self.settings_digest, image.shape, image.dtype], image) for image in images]
        batch = LazyBatch(keys, lambda index: normalise([images[index]]), partial(normalise, images))
        return {"inputs": batch, "data_samples": samples}


class CachedModule(TransparentWrapper):
    """Any module that gives a sequence of (B, C, H, W) maps. Whenever it is not frozen, it runs as usual.

    Args:
        module: such as a backbone or a neck.
        settings: its config.
        store: where its outputs are kept.
        stay_lazy: give a `LazyBatch`, because the next module is a `CachedModule` too.
    """

    def __init__(self, module: nn.Module, settings: Any, store: FeatureStore, stay_lazy: bool = False) -> None:
        super().__init__(module, fingerprint=self._fingerprint(module, settings), store=store, stay_lazy=stay_lazy)

    @staticmethod
    def _fingerprint(module: Any, settings: Any) -> Fingerprint:
        return Fingerprint(module, settings)

    def forward(self, inputs: Any) -> Any:
        if not isinstance(inputs, LazyBatch):
            return self.wrapped(inputs)
        if not self.fingerprint.is_frozen():
            return self.wrapped(inputs.load())
        return self._from_store(inputs, self.wrapped)

    def _from_store(self, inputs: LazyBatch, compute: Callable[[Any], Sequence[Tensor]]) -> Any:
        fingerprint = self.fingerprint.current()
        keys = [digest([key, fingerprint]) for key in inputs.keys]

        @torch.no_grad()
        def compute_one(index: int) -> Sequence[Tensor]:
            return compute(inputs.compute_one(index))

        def maps_of(index: int) -> list[Tensor]:
            return [level[0].permute(1, 2, 0).contiguous() for level in compute_one(index)]

        def load() -> _Levels:
            per_image = [self.store.get_or_compute(key, partial(maps_of, index)) for index, key in enumerate(keys)]
            levels = _Levels(map(_padded_batch, zip(*per_image, strict=True)))
            levels.keys, levels.per_image = keys, per_image
            return levels

        return LazyBatch(keys, compute_one, load) if self.stay_lazy else load()


class CachedTokens(CachedModule):
    """A `TwoResolutionBackbone` whose fine stream learns, so that only its transformer's maps can be kept."""

    @staticmethod
    def _fingerprint(module: TwoResolutionBackbone, settings: Any) -> Fingerprint:
        own = {key: value for key, value in settings.items() if not key.startswith("fine")}
        return Fingerprint(module.model, [own, "tokens"])

    def _from_store(self, inputs: LazyBatch, compute: Callable[[Any], Sequence[Tensor]]) -> Any:
        tokens = super()._from_store(inputs, self.wrapped.tokens)
        return *self.wrapped.fine(inputs.load()), *tokens


class CachedRPN(TransparentWrapper):
    """An `RPNHead` that, while it is frozen and given cached maps, has cached proposals and no losses."""

    def __init__(self, rpn: nn.Module, settings: Any, store: FeatureStore) -> None:
        super().__init__(rpn, fingerprint=Fingerprint(rpn, settings), store=store)

    def loss_and_predict(
        self, levels: Sequence[Tensor], samples: SampleList, proposal_cfg: OptConfigType = None
    ) -> tuple[dict[str, Any], InstanceList]:
        if isinstance(levels, _Levels) and self.fingerprint.is_frozen():
            return {}, self._proposals(levels, samples, proposal_cfg or self.test_cfg)
        return self.wrapped.loss_and_predict(levels, samples, proposal_cfg)

    def predict(self, levels: Sequence[Tensor], samples: SampleList, rescale: bool = False) -> InstanceList:
        if isinstance(levels, _Levels) and self.fingerprint.is_frozen() and not rescale:
            return self._proposals(levels, samples, self.test_cfg)
        return self.wrapped.predict(levels, samples, rescale)

    def _proposals(self, levels: _Levels, samples: SampleList, cfg: OptConfigType) -> InstanceList:
        settings, proposals = digest([self.fingerprint.current(), cfg]), []
        for key, maps, sample in zip(levels.keys, levels.per_image, samples, strict=True):
            compute = partial(self._propose, maps, sample.img_shape, cfg)
            boxes, scores = self.store.get_or_compute(digest([key, settings, sample.img_shape]), compute)
            labels = torch.zeros_like(scores, dtype=torch.long)
            proposals.append(InstanceData(bboxes=boxes, scores=scores, labels=labels))
        return proposals

    @torch.no_grad()
    def _propose(self, maps: Sequence[Tensor], shape: Sequence[int], cfg: OptConfigType) -> tuple[Tensor, Tensor]:
        outputs = self.wrapped([one[None].permute(0, 3, 1, 2) for one in maps])
        (found,) = self.wrapped.predict_by_feat(*outputs, batch_img_metas=[{"img_shape": shape}], cfg=cfg)
        return get_box_tensor(found.bboxes), found.scores
