import pytest
import torch
from mmdet.registry import MODELS
from mmengine.optim import build_optim_wrapper

from mmdet_gbd.apis.benchmark.workloads import random_batch
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.files import CONFIG_ROOT
from mmdet_gbd.proposals.prepare import find_steps

SHIPPED = sorted((CONFIG_ROOT / "gbd").rglob("*.py"))


def scaled_down(cfg):
    for sampler in find_steps(cfg.model, "RandomSampler"):
        sampler["num"] = 4
    for block in find_steps(cfg.model, "GatedBiDirectionalNeck"):
        block["inner_channels"] = 8
    cfg.model.backbone.init_cfg = None
    cfg.model.test_cfg.rcnn.update(score_thr=0.0, max_per_img=3)
    if cfg.model.test_cfg.get("rpn"):
        cfg.model.test_cfg.rpn.max_per_img = 3
    return cfg


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_every_shipped_config_takes_a_step_and_predicts(path):
    cfg = scaled_down(load_config(path))
    model = MODELS.build(cfg.model)
    weights = [weight for weight in model.roi_head.parameters() if weight.requires_grad]
    before = [weight.clone() for weight in weights]
    log = model.train().train_step(random_batch(model, 1, (64, 96), 3), build_optim_wrapper(model, cfg.optim_wrapper))
    assert log["loss"].isfinite()
    assert not all(map(torch.equal, before, weights))
    with torch.no_grad():
        (result,) = model.eval().test_step(random_batch(model, 1, (64, 96), 3))
    assert len(result.pred_instances) == 3
    assert result.pred_instances.bboxes.isfinite().all()


def test_the_papers_detector_has_the_papers_sizes_and_one_class_count():
    cfg = load_config("fast_rcnn_gbd_bninception_coco", {"model.roi_head.bbox_head.num_classes": 3})
    head = MODELS.build(cfg.model).roi_head
    assert round(sum(weight.numel() for weight in head.bbox_head.block.parameters()) / 1e5) == 932
    assert head.bbox_head.fc_cls.weight.shape == (4, 4096)
    assert head.bbox_head.fc_reg.out_features == head.screen.head.fc_reg.out_features == 12
    assert cfg.train_dataloader.batch_size * cfg.model.train_cfg.rcnn.sampler.num == 192


def test_voc0712_trains_on_both_years():
    datasets = load_config("fast_rcnn_gbd_bninception_voc0712").train_dataloader.dataset.datasets
    assert [dataset.ann_file[:7] for dataset in datasets] == ["VOC2007", "VOC2012"]
