"""Shipped configs scaled down, each with a checkpoint of random weights for other classes than the config's."""

import functools
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmdet.registry import MODELS

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.apis.inference import Detector
from mmdet_gbd.datasets.configs import class_counts

CLASSES = ("dog", "café $x$", "猫")
_NARROW = "dict(_delete_=True, type='ResNet', depth=18, base_channels=4, stem_channels=4, out_indices={})"
_R18 = f"backbone={_NARROW.format((2, 3))}, neck=dict(in_channels=[16, 32]), test_cfg=dict(rpn=dict(max_per_img=20))"
_R50 = f"""backbone={_NARROW.format((0, 1, 2, 3))}, neck=dict(in_channels=[4, 8, 16, 32], out_channels=8),
    rpn_head=dict(in_channels=8, feat_channels=8), test_cfg=dict(rpn=dict(max_per_img=20), rcnn=dict(max_per_img=5))"""
_STOCK_HEAD = """bbox_roi_extractor=dict(out_channels=8, finest_scale=12),
    bbox_head=dict(in_channels=8, fc_out_channels=8), gbd=dict(channels=8, widths=(16,))"""
_VARIANTS = {
    "faster": ("faster_rcnn_gbd_r18_voc07", _R18),
    "stock": ("faster_rcnn_r18_voc07", _R18),
    "pyramid": (
        "faster_rcnn_gbd_r18_voc07",
        f"{_R18}, roi_head=dict(bbox_roi_extractor=dict(featmap_strides=[16, 32], finest_scale=24))",
    ),
    "two_resolutions": (
        "faster_rcnn_gbd_dinov2_fine_voc07",
        """backbone=dict(depth=2, out_indices=(0, 1), img_size=56, fine=dict(channels=(8, 8, 8, 8))),
        neck=dict(fine_channels=[8, 8]), test_cfg=dict(rpn=dict(nms_pre=30, max_per_img=20), rcnn=dict(passes=2)),
        roi_head=dict(screen=dict(widths=(16,)), bbox_head=dict(tail=dict(widths=(32,))))""",
    ),
    "fast": (
        "fast_rcnn_gbd_bninception_voc0712",
        """backbone=dict(last='3a'), roi_head=dict(screen=dict(channels=4, widths=(8,)),
        bbox_roi_extractor=dict(roi_layer=dict(output_size=4), out_channels=256, featmap_strides=[8]),
        bbox_head=dict(in_channels=256, roi_feat_size=4, tail=dict(first='3b', last='3c'),
            block=dict(inner_channels=8)))""",
    ),
    "mask": (
        "mask_rcnn_gbd_r50_fpn_coco",
        f"""{_R50}, roi_head=dict({_STOCK_HEAD}, mask_roi_extractor=dict(out_channels=8),
        mask_head=dict(in_channels=8, conv_out_channels=8, num_convs=1))""",
    ),
    "cascade": (
        "cascade_rcnn_gbd_r50_fpn_coco",
        f"""{_R50}, roi_head=dict(bbox_roi_extractor=dict(out_channels=8), gbd=dict(channels=8, widths=(16,)),
        bbox_head=[dict(head, in_channels=8, fc_out_channels=8) for head in _base_.model.roi_head.bbox_head])""",
    ),
}
# At their usual size, these give many of the two-resolution model's anchors and regions a score of exactly 1.
_SATURATING = ("fuse.bn.weight", "rpn_conv.weight", "fc_reg.weight", "fc_cls.weight")
_SMALL_PICTURES = """
test_dataloader = _base_.test_dataloader
test_dataloader.dataset.pipeline[1].scale = (160, 96)
for _step in test_dataloader.dataset.pipeline:
    if _step.type == "AddProposals":
        _step.max_proposals = 20
del _step
"""


def photo(height=48, width=80, seed=0):
    """Coloured patches. The configs double this size."""
    patches = np.random.default_rng(seed).integers(0, 256, (6, 10, 3), np.uint8)
    return cv2.resize(patches, (width, height), interpolation=cv2.INTER_NEAREST)


class Tiny:
    def __init__(self, folder: Path, name: str):
        base, model = _VARIANTS[name]
        self.config, self.weights = folder / f"{name}.py", folder / f"{name}.pth"
        self.config.write_text(f"_base_ = 'mmdet_gbd::{base}.py'\nmodel = dict({model})\n{_SMALL_PICTURES}")
        self.cfg = load_config(self.config)
        self.options = "--config", self.config, "--weights", self.weights
        trained = load_config(self.cfg).model
        for _, head in class_counts(trained):
            head["num_classes"] = len(CLASSES)
        torch.manual_seed(0)
        state = MODELS.build(trained).state_dict()
        for key, value in state.items():
            if key.endswith(".share"):
                value.fill_(0.5)
            elif name == "two_resolutions" and key.endswith(_SATURATING):
                value.mul_(0.1)
            elif key.endswith("fc_cls.weight"):
                value.mul_(5)
        self.checkpoint = {"state_dict": state, "meta": {"dataset_meta": {"classes": CLASSES}}}
        torch.save(self.checkpoint, self.weights)

    def build(self, **settings):
        return Detector(self.cfg, self.weights, **{"device": "cpu", **settings})

    @functools.cached_property
    def detector(self):
        return self.build()


_made = {}


@pytest.fixture
def tiny(tmp_path_factory, tmp_path, monkeypatch):
    """Gives the model of a name. The test runs in an empty folder that has `photo.png`, and no dataset."""
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("photo.png", photo())

    def get(name):
        if name not in _made:
            _made[name] = Tiny(tmp_path_factory.mktemp(name), name)
        return _made[name]

    return get
