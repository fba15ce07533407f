import pytest
import torch
from mmdet.registry import MODELS

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.engine.channels import explaining_channels
from tests.tiny_models import tiny  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"model.backbone.out_indices": (1, 2, 3)},
            r"neck.in_channels is \[16, 32\], but .* \[8, 16, 32\]",
        ),
        ({"model.neck.out_channels": 8}, r"rpn_head.in_channels is 128, but the neck gives maps of \[8, 8\]"),
        ({"model.roi_head.bbox_roi_extractor.in_channels": 8}, r"extractor.in_channels is 8, but the neck .* \[128\]"),
    ],
)
def test_the_setting_that_does_not_fit_is_named(options, message, tiny):
    cfg = load_config(tiny("faster").cfg, options)
    model = MODELS.build(cfg.model)
    with pytest.raises(GBDError, match=message), explaining_channels(model, cfg):
        maps = model.extract_feat(torch.zeros(1, 3, 64, 64))
        model.rpn_head(maps)
        model.roi_head.bbox_roi_extractor.prepare(maps)


def test_another_failure_is_left_as_it_is(tiny):
    cfg = tiny("faster").cfg
    with pytest.raises(RuntimeError, match="out of memory"), explaining_channels(MODELS.build(cfg.model), cfg):
        raise RuntimeError("out of memory")
