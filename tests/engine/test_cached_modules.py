"""The cache's wrappers on a small detector, without a runner."""

import copy
from unittest.mock import Mock

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.benchmark.workloads import random_batch
from mmdet_gbd.engine import FeatureCacheHook
from mmdet_gbd.models.score_average import ScoreAverage


@pytest.fixture(scope="module")
def small_config():
    options = {
        "model.backbone.out_indices": (0, 1),
        "model.backbone.init_cfg": {"type": "Pretrained", "checkpoint": "never_read.pth"},
        "model.neck.in_channels": [64, 64],
        "model.roi_head.bbox_head.fc_out_channels": 8,
        "model.test_cfg.rpn.max_per_img": 5,
        "model.test_cfg.rcnn.max_per_img": 3,
    }
    return load_config("faster_rcnn_r18_voc07", options).model.to_dict()


class Run:
    """A frozen detector under a `FeatureCacheHook`. `computed` counts the images that reach the backbone."""

    def __init__(self, settings):
        torch.manual_seed(0)
        cfg = Config({"model": settings})
        self.model = MODELS.build(copy.deepcopy(cfg.model)).requires_grad_(False).eval()
        self.batch = random_batch(self.model, 2, (32, 32), 0)
        self.computed = []
        self.model.backbone.register_forward_pre_hook(lambda _, given: self.computed.append(len(given[0])))
        self.runner, self.hook = Mock(model=self.model, cfg=cfg), FeatureCacheHook(in_tests=True)

    def start(self):
        self.hook.before_test(self.runner)
        return self

    @torch.no_grad()
    def predict(self, model=None):
        self.computed.clear()
        found = (model or self.model).test_step(copy.deepcopy(self.batch))
        return sum(self.computed), [sample.pred_instances.scores for sample in found]


@pytest.fixture
def run(small_config, monkeypatch, tmp_path):
    monkeypatch.setenv("GBD_CACHE", str(tmp_path))
    return Run(small_config)


def test_names_stay_during_the_run_and_the_modules_return_after_it(run):
    def names():
        return [list(dict(one)) for one in (model.state_dict(), model.named_parameters(), model.named_modules())]

    model = run.model
    before, modules = names(), list(model.modules())
    run.start().start()
    assert model.backbone not in modules and names() == before
    model.load_state_dict(copy.deepcopy(model).state_dict())
    assert model.train().neck.training and not model.backbone.training  # A frozen `TimmBackbone` stays in eval mode.
    run.hook.after_run(run.runner)
    assert list(model.modules()) == modules


def test_the_key_ignores_the_order_of_keys_and_the_kind_of_sequence(run, small_config):
    def reordered(node):
        if isinstance(node, dict):
            return {key: reordered(node[key]) for key in reversed(node)}
        return list(node) if isinstance(node, tuple) else tuple(node) if isinstance(node, list) else node

    stages = {name: reordered(small_config[name]) for name in ("data_preprocessor", "backbone", "rpn_head", "test_cfg")}
    assert run.start().predict()[0] == 2
    twin = Run(small_config | stages).start()
    twin.model.rpn_head.wrapped.register_forward_hook(lambda *_: pytest.fail("The proposals were made again."))
    assert twin.predict()[0] == 0


def test_the_key_ignores_where_the_same_weights_came_from(run, small_config):
    assert run.start().predict()[0] == 2
    from_model_file = Run(small_config | {"backbone": small_config["backbone"] | {"init_cfg": None}})
    assert from_model_file.start().predict()[0] == 0


def test_averaging_gives_the_same_scores_from_the_cache(run):
    average = ScoreAverage([run.model, run.model])
    _, expected = run.predict(average)
    run.start().predict()
    computed, found = run.predict(average)
    assert computed == 0
    torch.testing.assert_close(found, expected)


def test_a_backbone_that_is_thawed_during_the_run_learns(run):
    model = run.start().model
    model.backbone.frozen = False
    model.backbone.requires_grad_(True)
    assert not model.backbone.wrapped.frozen
    losses = model.train()(**model.data_preprocessor(run.batch, True), mode="loss")
    model.parse_losses(losses)[0].backward()
    assert "loss_rpn_cls" in losses and next(model.backbone.parameters()).grad is not None


def test_weights_that_are_swapped_in_for_validation_get_features_of_their_own(run):
    weight = next(run.model.backbone.parameters())
    assert run.start().predict()[0] == 2
    weight.data.neg_()  # As `EMAHook` writes them
    run.hook.before_val_epoch(run.runner)
    assert run.predict()[0] == 2
    weight.data.neg_()
    run.hook.after_val_epoch(run.runner)
    assert run.predict()[0] == 0
