"""A transformer on a shrunken picture, beside a convolutional stream on the whole one."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmdet.registry import MODELS
from torch import Tensor
from torch.nn import functional

from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.backbones.timm_backbone import TimmBackbone


@MODELS.register_module()
class TwoResolutionBackbone(TimmBackbone):
    """Pictures to the fine stream's maps, followed by the transformer's.

    Args:
        model_name: the transformer.
        out_indices: which of its maps to give.
        fine: `TimmBackbone`'s arguments for the convolutional stream.
        fine_checkpoint: the stream's first weights, as `'timm://NAME'` or a file. They are loaded together with those
            of `init_cfg`, so without an `init_cfg` both start at random.
        token_stride: the picture is resized so that a patch covers this many of its pixels. It must divide both sides.
        kwargs: as for `TimmBackbone`. They apply to the transformer alone, `frozen` included.
    """

    def __init__(
        self,
        model_name: str,
        out_indices: Sequence[int],
        fine: Mapping[str, Any],
        fine_checkpoint: str,
        token_stride: int = 16,
        **kwargs: Any,
    ) -> None:
        super().__init__(model_name, out_indices, **kwargs)
        self.fine = TimmBackbone(**fine)
        self.fine_checkpoint = fine_checkpoint
        self.token_stride = token_stride
        self.patch_size: int = self.model.get_submodule("model.patch_embed.proj").stride[0]  # type: ignore

    def fetch_weights(self, source: str) -> Mapping[str, Tensor]:
        fine = self.fine.fetch_weights(self.fine_checkpoint)
        return {**super().fetch_weights(source), **{f"fine.{key}": value for key, value in fine.items()}}

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        tokens = self.tokens(images)
        return *self.fine(images), *tokens

    def tokens(self, images: Tensor) -> tuple[Tensor, ...]:
        """The transformer's maps alone."""
        height, width = images.shape[2:]
        if height % self.token_stride or width % self.token_stride:
            raise GBDError(
                f"TwoResolutionBackbone: expected sides that are multiples of {self.token_stride}, got "
                f"{width}x{height}. Set model.data_preprocessor.pad_size_divisor={self.token_stride}."
            )
        size = [side // self.token_stride * self.patch_size for side in (height, width)]
        return super().forward(functional.interpolate(images, size, mode="bilinear"))

    def train(self, mode: bool = True) -> "TwoResolutionBackbone":
        super().train(mode)
        if hasattr(self, "fine"):  # `TimmBackbone` calls this while it is being built.
            self.fine.train(mode)
        return self
