"""Fine-tuning only some parts of a model."""

from collections.abc import Sequence
from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmdet_gbd.engine.ranks import bare_model
from mmdet_gbd.errors import GBDError


@HOOKS.register_module()
class TrainOnlyHook(Hook):
    """Freezes the weights and the normalisation statistics of all but the named modules.

    Args:
        modules: dotted paths in the model. The default is the drop-in's new parts.
        afresh: they start from their own first weights, whatever `load_from` has for them.
    """

    def __init__(self, modules: Sequence[str] = ("roi_head.gbd",), afresh: bool = False) -> None:
        self.prefixes = tuple(f"{name}." for name in modules)
        self.afresh = afresh
        self._first_weights: dict[str, Tensor] = {}

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        # Only `before_train` can tell that the checkpoint was not loaded to be tested.
        if self.afresh and not runner.cfg.get("resume"):
            weights = bare_model(runner).state_dict().items()
            self._first_weights = {key: value.clone() for key, value in weights if key.startswith(self.prefixes)}

    def _freeze(self, model: nn.Module) -> None:
        for name, parameter in model.named_parameters():
            if not name.startswith(self.prefixes):
                parameter.requires_grad_(False)

    def before_train(self, runner: Runner) -> None:
        model = bare_model(runner)
        for prefix in self.prefixes:
            if not any(name.startswith(prefix) for name, _ in model.named_parameters()):
                raise GBDError(f"TrainOnlyHook: the model has no weights under {prefix[:-1]!r}.")
        model.load_state_dict(self._first_weights, strict=False)
        self._freeze(model)
        self._norms = [
            module
            for name, module in model.named_modules()
            if isinstance(module, _BatchNorm) and not f"{name}.".startswith(self.prefixes)
        ]
        if runner.distributed:  # The wrapper would go on waiting for the gradients of what is now frozen.
            runner.model = runner.wrap_model(runner.cfg.get("model_wrapper_cfg"), model)

    def before_test(self, runner: Runner) -> None:
        self._freeze(bare_model(runner))  # So that `FeatureCacheHook` keeps the same stages as in training.

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        for norm in self._norms:
            norm.eval()
