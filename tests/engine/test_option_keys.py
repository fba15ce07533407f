import functools
import operator
import re

import pytest

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config


@pytest.fixture(scope="module")
def cfg():
    return load_config("faster_rcnn_gbd_r18_voc07")


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("train_cfg.max_epoch", "mean train_cfg.max_epochs?"),
        ("trian_cfg.max_epochs", "mean train_cfg.max_epochs?"),
        ("load_form", "mean load_from?"),
        ("max_epochs", "mean train_cfg.max_epochs"),
        ("optimizer.lr", "mean optim_wrapper.optimizer.lr?"),
        ("optim_wrapper.lr", "mean optim_wrapper.optimizer.lr?"),
        ("randomness.sead", "mean randomness.seed?"),
        ("train_dataloader.batchsize", "mean train_dataloader.batch_size?"),
        ("train_dataloader.dataset.pipeline.3.prop", "mean train_dataloader.dataset.pipeline.3.prob?"),
        ("default_hooks.checkpoint.max_keep_ckpt", "mean default_hooks.checkpoint.max_keep_ckpts?"),
        ("model.backbone.Frozen", "mean model.backbone.frozen?"),
        ("model.test_cfg.rcnn.screen_threshold", "mean model.test_cfg.rcnn.screen_thr?"),
        ("model.test_cfg.rcnn.nms.iou_thr", "mean model.test_cfg.rcnn.nms.iou_threshold?"),
        ("model.test_cfg.vote_iou", "mean model.test_cfg.rcnn.vote_iou?"),
        ("test_cfg.rcnn.score_thr", "mean model.test_cfg.rcnn.score_thr?"),
        ("epochs", "voc07.py has no key 'epochs'"),
        ("train_dataloader.dataset.pipeline.9.prob", "pipeline is a list of 5"),
        ("train_dataloader.dataset.pipeline.scale", "pipeline is a list of 5"),
        ("model.backbone.frozen.stages", "frozen is True, which has no keys"),
    ],
)
def test_a_slip_is_refused_with_what_was_meant(key, message, cfg):
    with pytest.raises(GBDError, match=f"^--cfg-options {key}: .*{re.escape(message)}"):
        load_config(cfg, {key: 1})


@pytest.mark.parametrize(
    "options",
    [
        {"load_from": "a.pth", "work_dir": "w", "compile": True, "randomness.deterministic": True, "tta.flip": False},
        {"train_cfg.val_begin": 2, "val_cfg.fp16": True, "train_dataloader.pin_memory": True},
        {"model.backbone.drop_path_rate": 0.1, "model.backbone.in_chans": 3, "model.neck.start_level": 0},
        {"model.roi_head.bbox_head.recompute": 8, "model.roi_head.bbox_head.block.inner_channels": 8},
        {"model.roi_head.bbox_head.reg_class_agnostic": True, "model.roi_head.screen.paddings": (0.2,)},
        {"model.test_cfg.rcnn.screen_thr": 0, "model.test_cfg.rcnn.nms.class_agnostic": True},
        {"model.train_cfg.rcnn.assigner.min_pos_iou": 0.5, "model.train_cfg.rpn.sampler.neg_pos_ub": 3},
        {"optim_wrapper.clip_grad.max_norm": 1, "optim_wrapper.optimizer.betas": (0.9, 0.99)},
        {"optim_wrapper.type": "AmpOptimWrapper", "optim_wrapper.loss_scale": "dynamic"},
        {"optim_wrapper.paramwise_cfg.custom_keys.neck.lr_mult": 0.1},
        {"default_hooks.checkpoint.save_best": "auto", "default_hooks.checkpoint.priority": "LOW"},
        {"default_hooks.stop.type": "EarlyStoppingHook", "default_hooks.stop.monitor": "mAP"},
        {"train_dataloader.dataset.indices": 4, "test_evaluator.iou_thrs": [0.5]},
    ],
)
def test_a_key_that_the_config_does_not_spell_out_is_taken(options, cfg):
    loaded = load_config(cfg, options)
    for key, value in options.items():
        assert functools.reduce(operator.getitem, key.split("."), loaded) == value


def test_a_config_that_imports_its_own_code_takes_keys_of_its_own(cfg):
    assert load_config(load_config(cfg, {"custom_imports.imports": ["json"]}), {"for_my_hook": 1}).for_my_hook == 1


def test_an_entry_that_is_none_can_be_replaced(cfg):
    bare, key = load_config(cfg, {"model.roi_head.screen": None}), "model.roi_head.screen"
    with pytest.raises(GBDError, match=f"add {key}._delete_=True"):
        load_config(bare, {f"{key}.channels": 8})
    assert load_config(bare, {f"{key}._delete_": True, f"{key}.channels": 8}).model.roi_head.screen == {"channels": 8}
