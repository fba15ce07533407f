"""Masks from a box's own small grid to the picture.

D detections, S the grid's side, H and W the picture's. Boxes are x1 y1 x2 y2 in the picture's pixels.
"""

from itertools import pairwise

import torch
from torch import Tensor

_SLICES = 8


def _cell_weights(ends: Tensor, pixels: int, side: int) -> Tensor:
    """(D, 2) box ends along one axis to (D, pixels, S): how much each cell of the grid counts at each pixel."""
    start, length = ends[:, :1], (ends[:, 1:] - ends[:, :1]).clamp(min=1e-6)
    at = (torch.arange(pixels, device=ends.device) + 0.5 - start) / length * side - 0.5
    return (1 - (at[..., None] - torch.arange(side, device=ends.device)).abs()).clamp(min=0)


def paste_masks(grids: Tensor, boxes: Tensor, height: int, width: int, threshold: float) -> Tensor:
    """(D, S, S) probabilities to (D, H, W) booleans, by bilinear interpolation with zeros around the grid.

    MMDetection's mask head gives the same, by a loop over the detections, which a traced graph cannot hold. Bilinear
    interpolation is linear along each axis, so here it is two matrix products.
    """
    rows = _cell_weights(boxes[:, 1::2], height, grids.shape[1]) @ grids
    columns = _cell_weights(boxes[:, 0::2], width, grids.shape[2]).transpose(1, 2)
    # A fixed number of slices, so that only a part of the masks is held as floats at any time.
    edges = [grids.shape[0] * index // _SLICES for index in range(_SLICES + 1)]
    return torch.cat([rows[a:b] @ columns[a:b] >= threshold for a, b in pairwise(edges)])
