import copy

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.hub import get_config
from mmengine.structures import InstanceData

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.apis.runs import train
from mmdet_gbd.benchmark.baselines import stock_detector
from mmdet_gbd.benchmark.workloads import random_batch
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.checkpoints.verification import verify_checkpoint
from tests.tiny_models import tiny  # noqa: F401

# ruff: noqa: F811
KINDS = ["faster", "mask", "cascade"]
ON_DEMO_DATA = {
    "load_from": None,
    "min_epoch_images": 0,
    "model.backbone.init_cfg": None,
    "model.train_cfg.rcnn.sampler.num": 4,
    "model.test_cfg.rpn.max_per_img": 4,
    "train_cfg.max_epochs": 1,
    **{f"{split}_dataloader.dataset.indices": 2 for split in ("train", "val")},
}


def small(kind, branch=True):
    """Options that make every layer of a kind's R50-FPN config narrow."""
    widths = ["backbone.base_channels", "backbone.stem_channels", "neck.out_channels", "rpn_head.in_channels"]
    widths += ["rpn_head.feat_channels", "roi_head.bbox_roi_extractor.out_channels"]
    for head in ["bbox_head.0", "bbox_head.1", "bbox_head.2"] if kind == "cascade" else ["bbox_head"]:
        widths += [f"roi_head.{head}.in_channels", f"roi_head.{head}.fc_out_channels"]
    if kind == "mask":
        widths += ["roi_head.mask_roi_extractor.out_channels", "roi_head.mask_head.in_channels"]
        widths += ["roi_head.mask_head.conv_out_channels"]
    return {
        **{f"model.{key}": 8 for key in widths},
        **({"model.roi_head.gbd.channels": 8, "model.roi_head.gbd.widths": [16]} if branch else {}),
        "model.backbone.init_cfg": None,
        "model.backbone.depth": 18,
        "model.neck.in_channels": [8, 16, 32, 64],
        "model.test_cfg.rpn.max_per_img": 20,
        "model.test_cfg.rcnn.score_thr": 0.0,
        "model.test_cfg.rcnn.max_per_img": 8,
    }


def predict(model, batch):
    with torch.no_grad():
        return model.eval().test_step(copy.deepcopy(batch))[0].pred_instances


@pytest.mark.parametrize("kind", KINDS)
def test_a_stock_checkpoint_loads_whole_and_detects_the_same(kind, device):
    stock_cfg = load_config(get_config(f"mmdet::{kind}_rcnn/{kind}-rcnn_r50_fpn_1x_coco.py"), small(kind, branch=False))
    stock = MODELS.build(stock_cfg.model).to(device)
    ours = MODELS.build(load_config(f"{kind}_rcnn_gbd_r50_fpn_coco", small(kind)).model).to(device)
    ours.init_weights()
    verify_checkpoint({"state_dict": stock.state_dict()}, "stock.pth", ours, ())
    missing, unexpected = ours.load_state_dict(stock.state_dict(), strict=False)
    assert not unexpected
    assert all(key.startswith("roi_head.gbd.") for key in missing)
    assert type(stock_detector(ours).roi_head) is type(stock.roi_head)

    batch = random_batch(stock, 1, (96, 128), 0)
    expected, actual = predict(stock, batch), predict(ours, batch)
    assert len(expected) == 8
    assert ("masks" in expected) == (kind == "mask")
    for name, values in expected.items():
        assert torch.equal(actual[name], values)

    for name, weight in ours.named_buffers():
        if name.endswith("share"):
            torch.nn.init.constant_(weight, 0.5)
    assert not torch.equal(predict(ours, batch).scores, expected.scores)
    with pytest.raises(GBDError, match="is missing"):
        verify_checkpoint({k: v for k, v in ours.state_dict().items() if k != missing[0]}, "part.pth", ours, ())


@pytest.mark.parametrize("kind", ["mask", "cascade"])
def test_objectness_and_voting_apply(tiny, kind):
    model = copy.deepcopy(tiny(kind).detector.model)
    cfg, batch = model.roi_head.test_cfg, random_batch(model, 1, (96, 128), 0)
    boxes = torch.tensor([[10.0, 10, 60, 60], [14, 10, 64, 60]])
    batch["data_samples"][0].proposals = InstanceData(bboxes=boxes, scores=torch.full((2,), 0.25))
    cfg.score_thr = 0
    plain = predict(model, batch)

    cfg.objectness_power = 0.5
    weighted = predict(model, batch)
    assert torch.equal(weighted.scores, plain.scores / 2) and torch.equal(weighted.bboxes, plain.bboxes)

    cfg.objectness_power, cfg.vote_iou = 0, 0.5
    voted = predict(model, batch)
    assert torch.equal(voted.scores, plain.scores) and (voted.bboxes - plain.bboxes).abs().max() > 0.5
    assert ("masks" in voted) == (kind == "mask")

    batch["data_samples"][0].proposals = InstanceData(bboxes=boxes[:0])
    cfg.objectness_power = 0.5
    assert len(predict(model, batch)) == 0


def short_run_on(folder, kind):
    options = [f"{key}={value}".replace(" ", "") for key, value in small(kind).items()]
    for split in ("train", "val", "test"):
        resize = f"{split}_dataloader.dataset.pipeline.{2 if split == 'train' else 1}.scale=(160,96)"
        loader = f"{split}_dataloader"
        options += [resize, f"{loader}.num_workers=0", f"{loader}.persistent_workers=False"]
    options += ["train_dataloader.dataset.indices=2", "train_cfg.max_epochs=1"]
    return ["--data", folder, "--cfg-options", *options]


@pytest.mark.parametrize("kind", KINDS)
def test_a_short_run_trains_only_the_new_parts_and_evaluates(kind, cli, real_data, tmp_path):
    config, stages = f"{kind}_rcnn_gbd_r50_fpn_coco", ["rcnn.0", "rcnn.1", "rcnn.2"] if kind == "cascade" else ["rcnn"]
    weights = MODELS.build(load_config(config, small(kind)).model).state_dict()
    stock = {key: value for key, value in weights.items() if ".gbd." not in key}
    torch.save({"state_dict": stock}, tmp_path / "stock.pth")
    (tmp_path / "mine.py").write_text(
        f"_base_ = 'mmdet_gbd::gbd/{config}.py'\n"
        f"load_from = {str(tmp_path / 'stock.pth')!r}\n"
        "custom_hooks = [dict(type='TrainOnlyHook')]\n"
    )
    few = [f"model.train_cfg.{stage}.sampler.num=8" for stage in stages]
    status, out, err = cli(
        "train", tmp_path / "mine.py", "--work-dir", tmp_path, *short_run_on(real_data / "coco", kind), *few
    )
    assert status == 0, err
    assert "coco/bbox_mAP" in out
    assert ("coco/segm_mAP" in out) == (kind == "mask")
    trained = read_checkpoint(tmp_path / "epoch_1.pth")["state_dict"]
    assert all(torch.equal(trained[key], value) for key, value in stock.items())
    shares = [value.item() for key, value in trained.items() if key.endswith("share")]
    assert shares == pytest.approx([0.5 / 1000] * len(stages))
    assert all(value.any() for key, value in trained.items() if ".gbd." in key and key.endswith("fc_cls.bias"))


def test_under_autocast_the_stock_heads_keep_their_boxes_in_float32(demo_config, fast_bfloat16):
    runner = train(load_config("faster_rcnn_gbd_drop_in_r18_voc07", ON_DEMO_DATA, "work_dirs/demo/data"), amp=True)
    extractor, seen = runner.model.roi_head.bbox_roi_extractor, []
    extractor.roi_layers[0].register_forward_pre_hook(lambda _, given: seen.append(given[1]))
    rois = torch.tensor([[0, 601.0, 603, 1001, 1003]], device=runner.model.data_preprocessor.device)
    extractor([rois.new_zeros(1, 128, 4, 4, dtype=torch.bfloat16)], rois)
    assert torch.equal(seen[0], rois)
