"""Computing what a detector's frozen first stages give only once an image."""

from collections.abc import Mapping
from typing import Any

from mmdet.models import DetDataPreprocessor, RPNHead, TwoStageDetector
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdet_gbd.checkpoints.architecture import without_sources
from mmdet_gbd.engine.feature_cache.fingerprints import Fingerprint
from mmdet_gbd.engine.feature_cache.modules import CachedModule, CachedRPN, CachedTokens, LazyPreprocessor
from mmdet_gbd.engine.feature_cache.store import FeatureStore
from mmdet_gbd.engine.feature_cache.wrapper import TransparentWrapper
from mmdet_gbd.engine.ranks import bare_model
from mmdet_gbd.files import cache_dir
from mmdet_gbd.models.backbones.two_resolution import TwoResolutionBackbone


def _is_frozen(module: Any) -> bool:
    return Fingerprint(module, None).is_frozen()


def _only_tokens_are_frozen(backbone: Any) -> bool:
    return isinstance(backbone, TwoResolutionBackbone) and _is_frozen(backbone.model) and not _is_frozen(backbone)


def _is_cacheable(model: Any) -> bool:
    preprocessor = model.data_preprocessor
    plain = type(preprocessor) is DetDataPreprocessor and not (preprocessor.batch_augments or preprocessor.pad_seg)
    if not plain or preprocessor.device.type != "cpu":
        return False
    return _is_frozen(model.backbone) or _only_tokens_are_frozen(model.backbone)


def _wrappers(model: Any, settings: Mapping[str, Any], store: FeatureStore) -> dict[str, TransparentWrapper]:
    """By the name of the module that each wraps. Beyond the backbone, only MMDetection's two-stage order is known."""
    stock = all(getattr(type(model), step) is getattr(TwoStageDetector, step) for step in ("extract_feat", "loss"))
    with_neck = stock and model.with_neck
    wrappers: dict[str, TransparentWrapper] = {
        "data_preprocessor": LazyPreprocessor(model.data_preprocessor, settings["data_preprocessor"]),
    }
    if _only_tokens_are_frozen(model.backbone):
        return wrappers | {"backbone": CachedTokens(model.backbone, settings["backbone"], store)}
    wrappers["backbone"] = CachedModule(model.backbone, settings["backbone"], store, stay_lazy=with_neck)
    if with_neck:
        wrappers["neck"] = CachedModule(model.neck, settings["neck"], store)
    if stock and model.with_rpn and type(model.rpn_head) is RPNHead:
        wrappers["rpn_head"] = CachedRPN(model.rpn_head, settings["rpn_head"], store)
    return wrappers


@HOOKS.register_module()
class FeatureCacheHook(Hook):
    """Reuses a frozen backbone's features across epochs and runs, in training and validation on the CPU.

    Where a two-stage detector's neck, or its neck and RPN, are frozen too, their results are kept instead. A stage
    that learns or is random runs as usual. So does everything on a GPU, which computes features faster than a disk
    delivers them. The stages are wrapped for the length of the run, under their own names.

    Args:
        max_gb: the most that the features of all runs may take on disk. They also leave half of the free space.
            0 turns the cache off.
        in_tests: use it in `test` too, for scoring many heads on the same frozen stages.
    """

    priority = "VERY_LOW"  # After any hook that freezes or thaws layers, and before `test` wraps the model.

    def __init__(self, max_gb: float = 20.0, in_tests: bool = False) -> None:
        self.max_bytes = int(max_gb * 1e9)
        self.in_tests = in_tests
        self._model: Any = None
        self._wrappers: dict[str, TransparentWrapper] = {}

    def before_train(self, runner: Runner) -> None:
        bare_model(runner).train()
        self._wrap(runner)

    def before_test(self, runner: Runner) -> None:
        if self.in_tests:
            bare_model(runner).eval()
            self._wrap(runner)

    # `EMAHook` swaps its averaged weights in for validation, and out again.
    def before_val_epoch(self, runner: Runner) -> None:
        self._reset_fingerprints()

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        self._reset_fingerprints()

    def after_run(self, runner: Runner) -> None:
        self._unwrap()

    def _wrap(self, runner: Runner) -> None:
        self._unwrap()  # A run that failed has not reached `after_run`.
        self._model = model = bare_model(runner)
        if not (self.max_bytes and _is_cacheable(model)):
            return
        store = FeatureStore(cache_dir("features"), self.max_bytes)
        settings = without_sources({"data_preprocessor": runner.cfg.get("data_preprocessor"), **runner.cfg.model})
        self._wrappers = _wrappers(model, settings, store)
        for name, wrapper in self._wrappers.items():
            model.register_module(name, wrapper)
        runner.logger.info(f"The backbone is frozen: its features are cached in {store.folder}.")

    def _unwrap(self) -> None:
        while self._wrappers:
            name, wrapper = self._wrappers.popitem()
            self._model.register_module(name, wrapper.wrapped)

    def _reset_fingerprints(self) -> None:
        for wrapper in self._wrappers.values():
            if isinstance(wrapper, CachedModule | CachedRPN):
                wrapper.fingerprint.reset()
