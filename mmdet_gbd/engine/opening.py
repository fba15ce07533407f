"""The first lines that `train` and `test` print."""

import torch
from mmengine.config import Config
from mmengine.dist import is_main_process

from mmdet_gbd.datasets.configs import find_steps
from mmdet_gbd.engine.devices import device_name, precision_name

_PAPER_WIDTH = 608


def announce(cfg: Config, device: torch.device, precision: torch.dtype, training: bool) -> None:
    """Say what the run is on, before the check and the proposals, which can take hours."""
    if not is_main_process():
        return
    lines = [f"{'Training' if training else 'Testing'} on {device_name(device)}, in {precision_name(precision)}."]
    if training and device.type == "cpu" and any(map(_has_wide_block, find_steps(cfg.get("model"), "GBDBBoxHead"))):
        lines.append(
            "A block of the paper's width needs a GPU: on two CPU cores a step can take over two minutes and 11 GB "
            "of memory. fast_rcnn_gbd_r18_voc07 is the same detector at a size that suits a CPU."
        )
    print(*lines, sep="\n", flush=True)


def _has_wide_block(head: dict) -> bool:
    given = _PAPER_WIDTH if head.get("stem") else head.get("in_channels", 0)
    return bool(head.get("block")) and (head["block"].get("inner_channels") or given) >= _PAPER_WIDTH
