"""Truncated SVD as a checkpoint transform."""

from pathlib import Path
from typing import NamedTuple

from mmdet_gbd.checkpoints.trained import check_destination, read_trained, write_trained
from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.low_rank import factorise


class CompressedLayer(NamedTuple):
    """`cost` is the share of the multiplications that is left, and `error` the weight's relative Frobenius error."""

    name: str
    rank: int
    cost: float
    error: float


def compress(checkpoint: str, out: str | Path, keep: float = 0.25) -> list[CompressedLayer]:
    """Write to `out` a checkpoint whose RoI head's hidden layers keep the share `keep` of their singular values."""
    if not 0 < keep < 1:
        raise GBDError(f"--keep {keep}: expected a share between 0 and 1.")
    check_destination(out, [checkpoint])
    content = read_trained(checkpoint)
    weights = content["state_dict"]
    factors = content["low_rank"] = factorise(weights, keep)
    if not factors:
        raise GBDError(
            f"{checkpoint}: its RoI head has no hidden fully connected layer that --keep {keep} would make cheaper. "
            "FCTail and ConvFCBBoxHead have such layers; BN-Inception's tail is convolutional."
        )
    layers = []
    for name, (up, down) in factors.items():
        whole, product = weights[f"{name}.weight"], up @ down
        weights[f"{name}.weight"] = product.to(whole.dtype)
        error = float((product - whole).norm() / whole.float().norm())
        layers.append(CompressedLayer(name, len(down), (up.numel() + down.numel()) / whole.numel(), error))
    write_trained(content, out)
    return layers
