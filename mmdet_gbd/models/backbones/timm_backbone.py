"""Any timm model as a backbone."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.utils import OptConfigType
from torch import Tensor, nn

from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.backbones.timm_files import timm_overlay
from mmdet_gbd.models.backbones.updates import add_updates, fold_updates, updates_in
from mmdet_gbd.models.pretrained import PretrainedModule
from mmdet_gbd.ops.cpu.products import fast_products
from mmdet_gbd.ops.runtime import compute_dtype

_HUB = "timm://"


@MODELS.register_module()
class TimmBackbone(PretrainedModule):
    """Feature maps of a timm model.

    Nothing is downloaded until training starts, so testing a checkpoint needs no network.

    Args:
        model_name: the architecture, such as `'resnet18'`.
        out_indices: which of its feature maps to give.
        frozen: train none of it, which lets `FeatureCacheHook` compute each image's features once.
        init_cfg: `dict(type='Pretrained', checkpoint=...)` with `'timm://resnet18.a1_in1k'` or a file in timm's layout.
        train_from: freeze only the layers before this one, such as `'layer2'`.
        norm_eval: batch normalisation keeps to its stored statistics in training too.
        update_rank: if set, train only an update of this rank to each linear layer. Without it, the updates in a
            checkpoint are added to the weights as they load, and cost no time.
        options: passed on to `timm.create_model`.
    """

    def __init__(
        self,
        model_name: str,
        out_indices: Sequence[int],
        frozen: bool = False,
        init_cfg: OptConfigType = None,
        train_from: str | None = None,
        norm_eval: bool = True,
        update_rank: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(init_cfg)
        self.frozen = frozen
        self.norm_eval = norm_eval
        self.update_rank = update_rank
        self._options = dict(features_only=True, out_indices=tuple(out_indices), **options)
        self.model = self._create(model_name, pretrained=False).requires_grad_(not update_rank)
        if update_rank:
            add_updates(self.model, update_rank)
        if frozen:
            self.model.requires_grad_(False)
        for name in self._layers_before(train_from) if train_from else ():
            self.model.get_submodule(name).requires_grad_(False)
        # Other families can hold padded average pools, whose CUDA gradient is wrong channels last (pytorch#188344).
        self._layout = torch.channels_last if frozen or model_name.startswith("resnet") else torch.contiguous_format
        self.train()

    def _layers_before(self, layer: str) -> list[str]:
        names = [name for name, _ in self.model.named_children()]
        if layer not in names:
            raise GBDError(f"{type(self).__name__}: expected one of the layers {', '.join(names)}, got {layer!r}.")
        return names[: names.index(layer)]

    def _create(self, name: str, pretrained: bool, **more: Any) -> nn.Module:
        import timm  # Takes a second, which models without it should not pay.

        return timm.create_model(name, pretrained=pretrained, **self._options, **more)

    @property
    def hub_name(self) -> str | None:
        """The timm model that `init_cfg` starts from, if it names one."""
        source = str(self.init_cfg.get("checkpoint")) if isinstance(self.init_cfg, dict) else ""
        return source.removeprefix(_HUB) if source.startswith(_HUB) else None

    def fetch_weights(self, source: str) -> Mapping[str, Tensor]:
        if source.startswith(_HUB):
            name = source.removeprefix(_HUB)
            overlay = timm_overlay(name)
            weights: Mapping[str, Tensor] = self._create(name, True, pretrained_cfg_overlay=overlay).state_dict()
        else:
            weights = super().fetch_weights(source)
        return updates_in(self.state_dict()) | {f"model.{key}": value for key, value in weights.items()}

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        if not self.update_rank:
            fold_updates(state_dict, f"{prefix}model.")
        super()._load_from_state_dict(state_dict, prefix, *args)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        with fast_products(images, self.frozen):
            levels = self.model(images.contiguous(memory_format=self._layout))
        return tuple(level.to(compute_dtype(images)) for level in levels)  # Autocast leaves a transformer's in float32.

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode and not self.frozen)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d) and (self.norm_eval or not module.weight.requires_grad):
                module.eval()
        return self
