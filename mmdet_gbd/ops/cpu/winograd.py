"""3x3 convolution of small maps by Winograd's minimal filtering, in float32 on the CPU.

A tile of m x m outputs takes (m + 2)^2 products a channel pair instead of 9 m^2: 4.6 times fewer at m = 5. Inputs and
filters are moved to P = (m + 2)^2 interpolation points, multiplied there point by point, and moved back. Filters are
transformed at each call: keeping them would take nine times the weights' memory, and could go stale.

N maps, T tiles a map, C input channels, O output channels.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmdet_gbd.ops.cpu.products import matmul
from mmdet_gbd.ops.runtime import even_split, map_slices

_MAX_TILE_AREA = 35  # A 7 x 7 tile is barely faster than 7 x 5, and its rounding errors add up to 1e-4 over a block.
_POINTS_AT_ONCE = 9  # Few enough for the transformed filters to stay in the processor's cache.
_PASS_ELEMENTS = 12_000_000  # The most input elements that one pass takes, which bounds the scratch memory.

# Finite interpolation points for each tile size, to which infinity is added. They were searched for the least
# float32 rounding error.
_POINTS = {
    2: (0, 1, -1),
    3: (0.38, -0.38, 1.28, -1.28),
    4: (0, 0.65, -0.65, 1.54, -1.54),
    5: (0.29, -0.29, 0.85, -0.85, 1.77, -1.77),
    6: (0, 0.5, -0.5, 1, -1, 2, -2),
    7: (0.23, -0.23, 0.68, -0.68, 1.13, -1.13, 2.18, -2.18),
}


@dataclass(frozen=True)
class _Axis:
    """How one axis of a map is cut into tiles, and the three transforms along it (Toom-Cook, transposed)."""

    size: int
    tiles: int
    tile: int
    data: np.ndarray
    filter: np.ndarray
    result: np.ndarray

    @classmethod
    def of(cls, size: int, tile: int) -> "_Axis":
        tiles = -(-size // tile)

        def evaluation(terms: int) -> np.ndarray:
            return np.vstack([np.vander(np.array(_POINTS[tile], float), terms, increasing=True), np.eye(terms)[-1]])

        data = np.linalg.inv(evaluation(tile + 2)).T
        # A single tile's border is all padding, so those columns are left out instead.
        return cls(size, tiles, tile, data[:, 1:-1] if tiles == 1 else data, evaluation(3), evaluation(tile).T)

    def padding(self, halo: int) -> tuple[int, int]:
        border = halo if self.tiles > 1 else 0
        return border, border + self.tiles * self.tile - self.size


class _Plan:
    """The transforms for maps of one size."""

    def __init__(self, height: int, width: int, tile: tuple[int, int]) -> None:
        self.y, self.x = _Axis.of(height, tile[0]), _Axis.of(width, tile[1])
        self.data, self.filter, self.result = (
            torch.from_numpy(np.kron(getattr(self.y, name), getattr(self.x, name))).float()
            for name in ("data", "filter", "result")
        )
        self.points, self.tiles = len(self.data), self.y.tiles * self.x.tiles

    def to_points(self, maps: Tensor, transform: Tensor, halo: int) -> Tensor:
        """(N, C, H, W) to (P, T * N, C), reading each tile with `halo` cells around it."""
        cells = maps.permute(2, 3, 0, 1)
        padding = (*self.x.padding(halo), *self.y.padding(halo))
        if any(padding):
            cells = F.pad(cells, (0, 0, 0, 0, *padding))
        for dim, axis in enumerate((self.y, self.x)):
            cells = cells.unfold(dim, axis.tile + 2 * axis.padding(halo)[0], axis.tile)
        cells = cells.permute(4, 5, 0, 1, 2, 3).to(torch.float32, memory_format=torch.contiguous_format)
        return matmul(transform, cells.reshape(transform.shape[1], -1).contiguous()).view(
            self.points, -1, maps.shape[1]
        )

    def to_maps(self, values: Tensor, bias: Tensor) -> Tensor:
        """(P, T * N, O) to (N, O, H, W), channels last."""
        y, x, channels = self.y, self.x, values.shape[2]
        cells = matmul(self.result, values.flatten(1)).view(y.tile, x.tile, y.tiles, x.tiles, -1, channels)
        cells = cells.permute(4, 2, 0, 3, 1, 5)
        maps = torch.add(cells, bias, out=cells.new_empty(cells.shape))
        return maps.view(-1, y.tiles * y.tile, x.tiles * x.tile, channels)[:, : y.size, : x.size].permute(0, 3, 1, 2)


_plan = functools.cache(_Plan)


@functools.lru_cache(maxsize=4096)
def best_tile(shape: torch.Size, out_channels: int, direct_speed: float = 1.0) -> tuple[int, int] | None:
    """The fastest tile size for maps of `shape`, or None where the direct convolution should be at least as fast.

    Costs are in multiply-adds at full speed, with constants fitted to timings. Large tiles need the fewest products
    but the most filter transforms, so they pay only for many maps.
    """
    count, channels, height, width = shape
    count, pairs = min(count, maps_at_once(channels, height, width)), channels * out_channels

    def cost(tile: tuple[int, int]) -> float:
        points, rows = (tile[0] + 2) * (tile[1] + 2), count * -(-height // tile[0]) * -(-width // tile[1])
        products, filters, call = rows * pairs, (100 if _has_few_tiles(rows, out_channels) else 160) * pairs, 6e6
        return points * (products + filters + call + rows * (channels + out_channels) * (points + 110))

    tile = min(((y, x) for y in _POINTS for x in _POINTS if y * x <= _MAX_TILE_AREA), key=cost)
    return tile if cost(tile) * direct_speed < 0.8 * 9 * pairs * (count * height * width + 100) else None


def maps_at_once(channels: int, height: int, width: int) -> int:
    """How many maps to work on at a time: just enough for the filter transforms to be a small share of the work."""
    cells = min(max(64 * channels, 8192), _PASS_ELEMENTS // channels)
    return max(1, cells // (height * width))


def _has_few_tiles(rows: int, out_channels: int) -> bool:
    """Whether the tiles are so few that moving the filters through memory takes longer than the products do."""
    return 8 * rows <= out_channels


def _products(plan: _Plan, inputs: Tensor, weight: Tensor) -> Iterator[Tensor]:
    """Point by point, (P, T * N, C) times the transformed filters: one (T * N, O) matrix each."""
    outputs, channels = weight.shape[:2]
    if _has_few_tiles(
        inputs.shape[1], outputs
    ):  # oneDNN repacks only its right operand, so the filters go on the left.
        filters = matmul(plan.filter, weight.reshape(-1, 9).T).view(-1, outputs, channels)
        yield from (matmul(one, values.T).T for one, values in zip(filters, inputs, strict=True))
        return
    taps = weight.permute(2, 3, 1, 0).contiguous().view(9, -1)
    for transform, group in zip(plan.filter.split(_POINTS_AT_ONCE), inputs.split(_POINTS_AT_ONCE), strict=True):
        yield from map(matmul, group, matmul(transform, taps).view(-1, channels, outputs))


def _convolve(plan: _Plan, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    def one_pass(part: Tensor) -> Tensor:
        inputs = plan.to_points(part, plan.data, halo=1)
        products = inputs.new_empty(*inputs.shape[:2], len(weight))
        for point, product in enumerate(_products(plan, inputs, weight)):
            products[point] = product
        return plan.to_maps(products, bias).to(maps.dtype)

    return map_slices(one_pass, maps, maps_at_once(weight.shape[0], *maps.shape[2:]))


def _weight_gradient(plan: _Plan, maps: Tensor, grad: Tensor) -> Tensor:
    shape, limit = (grad.shape[1], maps.shape[1]), maps_at_once(*grad.shape[1:])
    taps = torch.zeros(9, shape[0] * shape[1], dtype=torch.float32)
    products = taps.new_empty(_POINTS_AT_ONCE, *shape)
    for part, part_grad in zip(even_split(maps, limit), even_split(grad, limit), strict=True):
        inputs = plan.to_points(part, plan.data, halo=1)
        outputs = plan.to_points(part_grad, plan.result.T.contiguous(), halo=0)
        for first in range(0, plan.points, _POINTS_AT_ONCE):
            rows = plan.filter[first : first + _POINTS_AT_ONCE]
            for offset in range(len(rows)):
                products[offset] = matmul(outputs[first + offset].T.contiguous(), inputs[first + offset])
            taps += matmul(rows.T.contiguous(), products[: len(rows)].flatten(1))
    return taps.view(3, 3, *shape).permute(2, 3, 0, 1)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor, plan: _Plan) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.plan = plan
        with torch.autocast("cpu", enabled=False):
            # Autograd forbids changing a custom function's output in place if it is a view, as this is until detached.
            return _convolve(plan, maps, weight, bias).detach()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        for_maps, for_weight, for_bias, _ = ctx.needs_input_grad
        with torch.autocast("cpu", enabled=False):
            mirrored = weight.transpose(0, 1).flip(2, 3)
            return (
                _convolve(ctx.plan, grad, mirrored, weight.new_zeros(())) if for_maps else None,
                _weight_gradient(ctx.plan, maps, grad) if for_weight else None,
                grad.sum((0, 2, 3), dtype=torch.float32) if for_bias else None,
                None,
            )


def winograd_conv3x3(maps: Tensor, weight: Tensor, bias: Tensor, tile: tuple[int, int]) -> Tensor:
    """`F.conv2d(maps, weight, bias, padding=1)` for at least one map and float32 weights, in tiles of 2 to 7 a side.

    The arithmetic is float32 whatever the type of `maps`, which is also the result's.
    """
    return _Convolution.apply(maps, weight, bias, _plan(maps.shape[2], maps.shape[3], tile))
