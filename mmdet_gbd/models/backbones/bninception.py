"""BN-Inception (Ioffe and Szegedy, 2015), with the layer names of `open-mmlab://bninception_caffe`.

Those weights expect BGR values from 0 to 255, less the mean (104, 117, 128). Height and width must be multiples of 32,
or the branches of 3c and 4e come out in different sizes.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.utils import OptConfigType
from torch import Tensor, nn

from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.pretrained import PretrainedModule


class _Inception(NamedTuple):
    """Channel counts. A block without the 1x1 branch has stride 2, and passes its pooled input on."""

    single: int
    reduce: int
    out: int
    double_reduce: int
    double_out: int
    pool_projection: int

    @property
    def stride(self) -> int:
        return 1 if self.single else 2


_BLOCKS = {
    "3a": _Inception(64, 64, 64, 64, 96, 32),
    "3b": _Inception(64, 64, 96, 64, 96, 64),
    "3c": _Inception(0, 128, 160, 64, 96, 0),
    "4a": _Inception(224, 64, 96, 96, 128, 128),
    "4b": _Inception(192, 96, 128, 96, 128, 128),
    "4c": _Inception(160, 128, 160, 128, 160, 128),
    "4d": _Inception(96, 128, 192, 160, 192, 128),
    "4e": _Inception(0, 128, 192, 192, 256, 0),
    "5a": _Inception(352, 192, 320, 160, 224, 128),
    "5b": _Inception(352, 192, 320, 192, 224, 128),
}
_STAGES = ("stem", *_BLOCKS)
_PIXEL_SPREAD = 64


def _in_channels(stage: str) -> int:
    channels = 192
    for block in list(_BLOCKS.values())[: _STAGES.index(stage) - 1]:
        channels = block.single + block.out + block.double_out + (block.pool_projection or channels)
    return channels


def _halve(maps: Tensor) -> Tensor:
    return F.max_pool2d(maps, 3, stride=2, ceil_mode=True)


def _average(maps: Tensor) -> Tensor:
    """Padded first: CUDA's backward pass misplaces the pool's own padding on channels-last maps (pytorch#188344)."""
    return F.avg_pool2d(F.pad(maps, (1, 1, 1, 1)), 3, stride=1)


@MODELS.register_module()
class BNInception(PretrainedModule):
    """The stages from `first` to `last`: a backbone by default, and the shared tail with `first='4e', last='5b'`.

    Args:
        first: `'stem'`, or a block from `'3a'` to `'5b'`.
        last: likewise. The output after `'4d'` has 608 channels at stride 16.
        frozen_norm: keep batch normalisation's statistics and parameters fixed, as the authors do.
    """

    def __init__(
        self, first: str = "stem", last: str = "4d", frozen_norm: bool = True, init_cfg: OptConfigType = None
    ) -> None:
        super().__init__(init_cfg)
        if first not in _STAGES or last not in _STAGES[_STAGES.index(first) :]:
            raise GBDError(
                f"BNInception: expected first and last in the order of {_STAGES}, got {first!r} and {last!r}."
            )
        self.stages = _STAGES[_STAGES.index(first) : _STAGES.index(last) + 1]
        self.frozen_norm = frozen_norm
        for stage in self.stages:
            if stage == "stem":
                self._add("conv1_7x7_s2", 3, 64, kernel=7, stride=2)
                self._add("conv2_3x3_reduce", 64, 64)
                self._add("conv2_3x3", 64, 192, kernel=3)
            else:
                self._add_block(f"inception_{stage}", _in_channels(stage), _BLOCKS[stage])
        self.train()

    def _add(self, name: str, source: int, target: int, kernel: int = 1, stride: int = 1) -> None:
        conv = nn.Conv2d(source, target, kernel, stride, padding=kernel // 2)
        # Frozen norms rescale nothing, so a random start must itself keep the signal near 1.
        nn.init.normal_(conv.weight, std=(2 / (source * kernel**2)) ** 0.5 / (_PIXEL_SPREAD if source == 3 else 1))
        self.add_module(name, conv)
        self.add_module(f"{name}_bn", nn.BatchNorm2d(target).requires_grad_(not self.frozen_norm))

    def _add_block(self, name: str, channels: int, block: _Inception) -> None:
        if block.single:
            self._add(f"{name}_1x1", channels, block.single)
        self._add(f"{name}_3x3_reduce", channels, block.reduce)
        self._add(f"{name}_3x3", block.reduce, block.out, 3, block.stride)
        self._add(f"{name}_double_3x3_reduce", channels, block.double_reduce)
        self._add(f"{name}_double_3x3_1", block.double_reduce, block.double_out, 3)
        self._add(f"{name}_double_3x3_2", block.double_out, block.double_out, 3, block.stride)
        if block.pool_projection:
            self._add(f"{name}_pool_proj", channels, block.pool_projection)

    def _run(self, maps: Tensor, prefix: str, *names: str) -> Tensor:
        for name in names:
            conv, norm = self.get_submodule(f"{prefix}_{name}"), self.get_submodule(f"{prefix}_{name}_bn")
            maps = norm(conv(maps)).relu_()
        return maps

    def _run_block(self, maps: Tensor, stage: str) -> Tensor:
        name = f"inception_{stage}"
        branches = [
            self._run(maps, name, "3x3_reduce", "3x3"),
            self._run(maps, name, "double_3x3_reduce", "double_3x3_1", "double_3x3_2"),
        ]
        if _BLOCKS[stage].stride == 2:
            return torch.cat([*branches, _halve(maps)], dim=1)
        pooled = F.max_pool2d(maps, 3, 1, 1) if stage == "5b" else _average(maps)
        return torch.cat([self._run(maps, name, "1x1"), *branches, self._run(pooled, name, "pool_proj")], dim=1)

    def forward(self, maps: Tensor) -> tuple[Tensor]:
        maps = maps.contiguous(memory_format=torch.channels_last)
        for stage in self.stages:
            if stage == "stem":
                maps = _halve(self._run(maps, "conv1", "7x7_s2"))
                maps = _halve(self._run(maps, "conv2", "3x3_reduce", "3x3"))
                continue
            if _BLOCKS[stage].stride == 2 and (maps.shape[2] % 2 or maps.shape[3] % 2):
                raise GBDError(
                    f"BNInception: block {stage} needs an even height and width, got {tuple(maps.shape[2:])}. "
                    "Set pad_size_divisor=32 in the data preprocessor, and pool to an even size."
                )
            maps = self._run_block(maps, stage)
        return (maps,)

    def train(self, mode: bool = True) -> "BNInception":
        super().train(mode)
        for module in self.children():
            if self.frozen_norm and isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self
