"""Training on what a detector's frozen first stages give, which is computed once an image.

A file's key covers all that decides its content: the pixels as the pipeline leaves them (so each flip and size has its
own), the preprocessor's and those stages' settings, their weights, and the precision.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import xxhash
from mmdet.models.data_preprocessors import DetDataPreprocessor
from mmdet.models.utils import samplelist_boxtype2tensor
from mmdet.registry import HOOKS
from mmdet.structures import DetDataSample, SampleList
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmdet_gbd.engine.feature_store import FeatureStore
from mmdet_gbd.engine.frozen_stages import FrozenStages, raw_bytes
from mmdet_gbd.engine.ranks import bare_model
from mmdet_gbd.files import cache_dir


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

    Where a two-stage detector's neck, or its neck and RPN, are frozen too, their results are kept instead. It steps
    aside whenever the backbone could change or is random. On a GPU, recomputing is faster than reading.

    Args:
        max_gb: the most that the features of all runs may take on disk. They also leave half of the free space.
            0 turns the cache off.
        in_tests: use it in `test` too, for scoring many heads on the same frozen stages.
    """

    priority = "VERY_LOW"  # After any hook that freezes or thaws layers, and before `test` wraps the model.

    def __init__(self, max_gb: float = 20.0, in_tests: bool = False) -> None:
        self.max_bytes = int(max_gb * 1e9)
        self.in_tests = in_tests
        self._replaced: list[tuple[nn.Module, str]] = []
        self._cached: list[str] = []  # The stages whose results the current batch holds.

    def before_train(self, runner: Runner) -> None:
        bare_model(runner).train()
        self._start(runner)

    def before_test(self, runner: Runner) -> None:
        if self.in_tests:
            bare_model(runner).eval()
            self._start(runner)

    def after_run(self, runner: Runner) -> None:
        while self._replaced:
            delattr(*self._replaced.pop())

    def _start(self, runner: Runner) -> None:
        model = bare_model(runner)
        preprocessor = self._preprocessor = model.data_preprocessor
        plain = type(preprocessor) is DetDataPreprocessor and not (preprocessor.batch_augments or preprocessor.pad_seg)
        if not (self.max_bytes and plain and preprocessor.device.type == "cpu"):
            return
        self._stages = FrozenStages(model, runner.cfg.model)
        self._stages.update(model.training)
        if not self._stages.names:
            return
        self._store = FeatureStore(cache_dir("features"), self.max_bytes)
        # The preprocessor now gives the results, and the stages hand them on.
        self._stock_preprocess, preprocessor.forward = preprocessor.forward, self._preprocess
        self._replaced.append((preprocessor, "forward"))
        self._when_cached("backbone", model.backbone, "forward", lambda levels: levels)
        if getattr(model, "neck", None) is not None:
            self._when_cached("neck", model.neck, "forward", lambda levels: levels)

        def roi_loss(levels: Sequence[Tensor], samples: SampleList) -> dict[str, Tensor]:
            return model.roi_head.loss(levels, [sample.proposals for sample in samples], samples)

        self._when_cached("rpn_head", model, "loss", roi_loss)
        runner.logger.info(f"The backbone is frozen: its features are cached in {self._store.folder}.")

    def _when_cached(self, stage: str, module: nn.Module, method: str, instead: Callable[..., Any]) -> None:
        stock = getattr(module, method)

        def either(given: Any, *args: Any, **kwargs: Any) -> Any:
            cached = stage in self._cached and not isinstance(given, Tensor)
            return (instead if cached else stock)(given, *args, **kwargs)

        setattr(module, method, either)
        self._replaced.append((module, method))

    def _levels(self, image: Tensor, sample: DetDataSample, training: bool) -> Sequence[Tensor]:
        """Gives `sample` its proposals too. An image is run alone, so that nothing depends on its batch's padding."""
        shape = tuple(sample.img_shape)
        digest = xxhash.xxh3_128(self._stages.fingerprint + f"{tuple(image.shape)} {shape} {image.dtype}".encode())
        digest.update(raw_bytes(image))
        results: Sequence[Tensor] | None = self._store.get(digest.hexdigest())
        if results is None:
            results = self._stages.run(self._stock_preprocess({"inputs": [image]}, False)["inputs"], shape)
            self._store.put(digest.hexdigest(), results)
        if "rpn_head" not in self._stages.names:
            return results
        *levels, found = results
        if training or "proposals" not in sample:  # As in MMDetection, a test pipeline's own proposals win.
            labels = found.new_zeros(len(found), dtype=torch.long)
            sample.proposals = InstanceData(bboxes=found[:, :4], scores=found[:, 4], labels=labels)
        return levels

    def _preprocess(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        self._cached = []
        self._stages.update(training)
        if not self._stages.names:
            return self._stock_preprocess(data, training)
        samples, shapes = data["data_samples"], self._preprocessor._get_pad_shape(data)
        largest = tuple(max(sizes) for sizes in zip(*shapes, strict=True))
        for sample, shape in zip(samples, shapes, strict=True):
            sample.set_metainfo({"batch_input_shape": largest, "pad_shape": shape})
        if self._preprocessor.boxtype2tensor:
            samplelist_boxtype2tensor(samples)
        if self._preprocessor.pad_mask and training:
            self._preprocessor.pad_gt_masks(samples)
        per_image = [self._levels(*pair, training) for pair in zip(data["inputs"], samples, strict=True)]
        self._cached = self._stages.names
        return {"inputs": tuple(map(_padded_batch, zip(*per_image, strict=True))), "data_samples": samples}
