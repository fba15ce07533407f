"""Training on a frozen backbone's features, which are computed once an image.

A file's key covers all that decides its content: the pixels as the pipeline leaves them (so each flip and size has its
own), the preprocessor's and the backbone's settings, the backbone's weights, and the precision.
"""

from collections.abc import Sequence
from typing import Any

import torch
import xxhash
from mmdet.models.data_preprocessors import DetDataPreprocessor
from mmdet.models.utils import samplelist_boxtype2tensor
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from mmdet_gbd.engine.feature_store import FeatureStore
from mmdet_gbd.engine.hooks import bare_model
from mmdet_gbd.files import cache_dir
from mmdet_gbd.ops.runtime import compute_dtype


def _raw(values: Tensor) -> Any:
    return values.detach().contiguous().view(-1).view(torch.uint8).numpy()


def _padded_batch(maps: Sequence[Tensor]) -> Tensor:
    """(H, W, C) maps to (B, C, H, W), channels last, with zeros at the bottom and right."""
    height, width = (max(one.shape[dim] for one in maps) for dim in (0, 1))
    batch = maps[0].new_zeros(len(maps), height, width, maps[0].shape[2])
    for target, one in zip(batch, maps, strict=True):
        target[: one.shape[0], : one.shape[1]] = one
    return batch.permute(0, 3, 1, 2)


@HOOKS.register_module()
class FeatureCacheHook(Hook):
    """Reuses a frozen backbone's features across epochs and runs, in training and validation on the CPU.

    It steps aside whenever the backbone could change or is random. On a GPU, recomputing is faster than reading.

    Args:
        max_gb: the most that the features of all runs may take on disk. They also leave half of the free space.
            0 turns the cache off.
    """

    priority = "LOWEST"  # After any hook that freezes or thaws layers.

    def __init__(self, max_gb: float = 20.0) -> None:
        self.max_bytes = int(max_gb * 1e9)
        self._store: FeatureStore | None = None
        self._state: tuple[Any, ...] = ()

    def before_train(self, runner: Runner) -> None:
        model = bare_model(runner)
        self._preprocessor, self._backbone = model.data_preprocessor, model.backbone
        self._stock_preprocess, self._stock_backbone = self._preprocessor.forward, self._backbone.forward
        self._settings = repr((runner.cfg.model.data_preprocessor, runner.cfg.model.backbone, self._backbone))
        model.train()
        if self.max_bytes and self._applies():
            self._store = FeatureStore(cache_dir("features"), self.max_bytes)
            # The preprocessor now gives the features, and the backbone hands them on.
            self._preprocessor.forward = self._preprocess
            self._backbone.forward = lambda given: given if isinstance(given, tuple) else self._stock_backbone(given)
            runner.logger.info(f"The backbone is frozen: its features are cached in {self._store.folder}.")

    def after_train(self, runner: Runner) -> None:
        if self._store is not None:
            del self._preprocessor.forward, self._backbone.forward

    def _applies(self) -> bool:
        stateful = ("Dropout", "DropPath", "DropBlock", "BatchNorm")
        return (
            type(self._preprocessor) is DetDataPreprocessor
            and self._preprocessor.batch_augments is None
            and not self._preprocessor.pad_seg
            and self._preprocessor.device.type == "cpu"
            and {parameter.requires_grad for parameter in self._backbone.parameters()} == {False}
            and not any(
                m.training and any(kind in type(m).__name__ for kind in stateful) for m in self._backbone.modules()
            )
        )

    def _fingerprint(self) -> bytes:
        weights = [*self._backbone.parameters(), *self._backbone.buffers()]
        dtype = compute_dtype(weights[0])
        state = (dtype, *((weight.data_ptr(), weight._version) for weight in weights))
        if state != self._state:
            digest = xxhash.xxh3_128(f"{self._settings} {dtype} {torch.__version__}".encode())
            for weight in weights:
                digest.update(_raw(weight))
            self._state, self._digest = state, digest.digest()
        return self._digest

    def _features(self, image: Tensor, fingerprint: bytes) -> Sequence[Tensor]:
        """Each level as (H, W, C). An image is run alone, so that its features do not depend on its batch's padding."""
        assert self._store is not None, "made in before_train"
        digest = xxhash.xxh3_128(fingerprint + f"{tuple(image.shape)} {image.dtype}".encode())
        digest.update(_raw(image))
        levels = self._store.get(digest.hexdigest())
        if levels is None:
            with torch.no_grad():
                inputs = self._stock_preprocess({"inputs": [image]}, False)["inputs"]
                levels = tuple(level[0].permute(1, 2, 0) for level in self._stock_backbone(inputs))
            self._store.put(digest.hexdigest(), levels)
        return levels

    def _preprocess(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        if not self._applies():
            return self._stock_preprocess(data, training)
        samples, shapes = data["data_samples"], self._preprocessor._get_pad_shape(data)
        largest = tuple(max(sizes) for sizes in zip(*shapes, strict=True))
        for sample, shape in zip(samples, shapes, strict=True):
            sample.set_metainfo({"batch_input_shape": largest, "pad_shape": shape})
        if self._preprocessor.boxtype2tensor:
            samplelist_boxtype2tensor(samples)
        if self._preprocessor.pad_mask and training:
            self._preprocessor.pad_gt_masks(samples)
        fingerprint = self._fingerprint()
        per_level = zip(*(self._features(image, fingerprint) for image in data["inputs"]), strict=True)
        return {"inputs": tuple(map(_padded_batch, per_level)), "data_samples": samples}
