"""MMDetection's own Fast R-CNN config, on data that has no proposal files."""

import re
from pathlib import Path

import numpy as np
import pytest
from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.datasets.demo import write_demo_data
from mmdet_gbd.proposals import prepare_proposals, write_store

_NARROW_FAST_RCNN = """
_base_ = "mmdet::fast_rcnn/fast-rcnn_r50_fpn_1x_coco.py"
model = dict(
    backbone=dict(_delete_=True, type="ResNet", depth=18, base_channels=4, stem_channels=4),
    neck=dict(in_channels=[4, 8, 16, 32], out_channels=8),
    roi_head=dict(bbox_roi_extractor=dict(out_channels=8), bbox_head=dict(in_channels=8, fc_out_channels=8)),
)
train_cfg = dict(max_epochs=1)
default_hooks = dict(logger=dict(interval=1))
train_dataloader = val_dataloader = test_dataloader = dict(num_workers=0, persistent_workers=False)
proposals = dict(count=20)
"""
LOAD = [dict(type="LoadImageFromFile"), dict(type="LoadProposals", num_max_proposals=1), dict(type="LoadAnnotations")]
MOVES = dict(
    type="ProposalBroadcaster", transforms=[dict(type="Resize", scale_factor=2.0), dict(type="RandomFlip", prob=1.0)]
)
PACK = dict(type="PackDetInputs")


def test_it_trains_tests_and_detects_on_a_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_demo_data(tmp_path / "data", train=4, val=2)
    Path("stock.py").write_text(_NARROW_FAST_RCNN)
    status, out, err = cli("train", "stock.py", "--data", "data")
    assert (status, "[1][2/2]" in out, "Proposals for train: 4 images" in out) == (0, True, True), err
    weights = "work_dirs/stock/epoch_1.pth"
    photo = next(Path("data/val").iterdir())
    status, _, err = cli("detect", photo, "--config", "work_dirs/stock/stock.py", "--weights", weights)
    assert status == 0, err
    for extra in ([], ["--tta"]):
        status, out, err = cli("test", "stock.py", weights, "--data", "data", *extra)
        assert status == 0, err
        assert re.search(r"coco/bbox_mAP: \d", out)


@pytest.mark.parametrize(
    "steps",
    [
        [MOVES, PACK],
        [dict(type="RandomChoice", transforms=[[MOVES]]), PACK],
        [dict(type="TestTimeAug", transforms=[[MOVES], [PACK]])],
    ],
)
def test_the_best_proposals_follow_the_image(cfg, objects, tmp_path, steps):
    write_store(tmp_path / "a.gbdp", {path: np.vstack([box, box + 1]) for path, box in objects.items()})
    cfg.train_dataloader.dataset.pipeline = [*LOAD, *steps]
    cfg = load_config(cfg, {"proposals.store": str(tmp_path / "a.gbdp")})
    prepare_proposals(cfg, ["train"])
    packed = DATASETS.build(cfg.train_dataloader.dataset)[0]["data_samples"]
    (sample,) = packed if isinstance(packed, list) else [packed]
    assert sample.proposals.bboxes.tolist() == [[40, 12, 112, 52]]


class WithOwnProposals(CocoDataset):
    pass


@pytest.mark.parametrize("change", [dict(proposal_file="boxes.pkl"), dict(type=WithOwnProposals)])
def test_a_dataset_that_may_bring_its_own_keeps_its_pipeline(cfg, change):
    cfg.train_dataloader.dataset.update(change, pipeline=[*LOAD, MOVES, PACK])
    assert load_config(cfg).train_dataloader.dataset.pipeline == [*LOAD, MOVES, PACK]
