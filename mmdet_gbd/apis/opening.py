"""The first lines that `train` and `test` print."""

import torch
from mmengine.config import Config
from mmengine.dist import is_main_process

from mmdet_gbd.apis.devices import device_name, precision_name

_PAPER_WIDTH = 608


def announce(cfg: Config, device: torch.device, precision: torch.dtype, training: bool) -> None:
    """Say what the run is on, before the check and the proposals, which can take hours."""
    if not is_main_process():
        return
    print(
        f"{'Training' if training else 'Testing'} on {device_name(device)}, in {precision_name(precision)}.", flush=True
    )
    head = (cfg.get("model") or {}).get("roi_head", {}).get("bbox_head")
    if training and device.type == "cpu" and isinstance(head, dict) and head.get("block"):
        width = head["block"].get("inner_channels") or (_PAPER_WIDTH if head.get("stem") else head["in_channels"])
        if width >= _PAPER_WIDTH:
            print(
                "A block of the paper's width needs a GPU: on two CPU cores a step can take over two minutes and 11 GB "
                "of memory. fast_rcnn_gbd_r18_voc07 is the same detector at a size that suits a CPU.",
                flush=True,
            )
