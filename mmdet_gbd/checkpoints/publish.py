"""From a training checkpoint to a small file for sharing."""

from pathlib import Path

from mmengine.config import Config

from mmdet_gbd.checkpoints.loading import load_model
from mmdet_gbd.checkpoints.published import write_published
from mmdet_gbd.checkpoints.trained import check_destination, read_trained
from mmdet_gbd.datasets.fitted import fitted_in
from mmdet_gbd.errors import GBDError
from mmdet_gbd.models import TimmBackbone


def publish(cfg: Config, checkpoint: str, out: str | Path) -> None:
    """Write the checkpoint's weights in half precision, without a timm backbone that training left as it was."""
    check_destination(out, [checkpoint], ".safetensors")
    content = read_trained(checkpoint)
    if "low_rank" in content:
        raise GBDError(f"{checkpoint}: made by `svd`, whose factors would be lost. Publish the original checkpoint.")
    model = load_model(cfg, checkpoint)
    backbone = model.backbone.hub_name if isinstance(model.backbone, TimmBackbone) else None
    extras = {"fitted": fitted_in(content.get("meta"), checkpoint), "score_thr": model.score_thr}
    write_published(content["state_dict"], model.dataset_meta["classes"], backbone, Path(out), **extras)
