import mmengine
import pytest
import timm.models
import torch
from mmdet.models import RPNHead
from mmengine.runner import CheckpointLoader
from PIL import Image
from timm.layers import PatchEmbed

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.apis.runs import evaluate, train
from mmdet_gbd.engine.feature_cache.store import FeatureStore
from tests.faults import damage, room_for

on_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="features are cached only in runs on the CPU")
FROZEN = {
    "model.backbone.frozen": True,
    "optim_wrapper.optimizer.type": "SGD",
    "val_cfg": None,
    "val_dataloader": None,
    "val_evaluator": None,
}


@pytest.fixture
def run(demo_config, monkeypatch, tmp_path):
    """Trains, and gives the number of images that went through the backbone and the trained weights."""
    monkeypatch.setenv("GBD_CACHE", str(tmp_path / "cache"))
    images, forward = [], timm.models.FeatureListNet.forward
    monkeypatch.setattr(timm.models.FeatureListNet, "forward", lambda net, x: images.append(len(x)) or forward(net, x))

    def run(options, amp=False):
        images.clear()
        runner = train(load_config(demo_config, {**FROZEN, **options}), amp=amp)
        return sum(images), runner.model.state_dict()

    return run


@on_cpu
def test_features_are_reused_flips_included_and_change_nothing(run):
    computed, first = run({"train_cfg.max_epochs": 4})
    assert 8 < computed <= 16
    assert run({"train_cfg.max_epochs": 4})[0] == 0
    computed, uncached = run({"train_cfg.max_epochs": 4, "default_hooks.feature_cache.max_gb": 0})
    assert computed == 32
    torch.testing.assert_close(first, uncached, atol=1e-4, rtol=0)


@on_cpu
@pytest.mark.usefixtures("run")
def test_a_transformers_maps_are_reused_while_its_fine_stream_learns(monkeypatch):
    pictures, forward = [], PatchEmbed.forward
    monkeypatch.setattr(PatchEmbed, "forward", lambda layer, x: pictures.append(len(x)) or forward(layer, x))
    steps = [{"type": name} for name in ("LoadImageFromFile", "LoadAnnotations", "PackDetInputs")]
    options = FROZEN | {
        "model.backbone": {"depth": 1, "out_indices": (0,), "img_size": 56, "init_cfg": None},
        "model.neck.in_channels": [384],
        "model.train_cfg.rcnn.sampler.num": 8,
        "train_dataloader.dataset.pipeline": steps,
        "train_cfg.max_epochs": 2,
        "min_epoch_images": 0,
        "randomness.seed": 0,
    }

    def weights(max_gb, fine_from="layer2"):
        settings = options | {"default_hooks.feature_cache.max_gb": max_gb, "model.backbone.fine.train_from": fine_from}
        return train(
            load_config("faster_rcnn_gbd_dinov2_fine_voc07", settings, "work_dirs/demo/data")
        ).model.state_dict()

    cached = weights(1)
    weights(1, fine_from="layer1")
    assert sum(pictures) == 8
    assert cached["backbone.fine.model.layer2.0.bn1.num_batches_tracked"] == 4
    torch.testing.assert_close(cached, weights(0), atol=1e-4, rtol=0)
    assert sum(pictures) == 8 + 16


@on_cpu
def test_stale_features_are_never_used(run, tmp_path):
    fixed = {"train_dataloader.dataset.pipeline.2.prob": 0.0}
    assert run(fixed)[0] == 8
    Image.open(picture := tmp_path / "work_dirs/demo/data/train/0001.png").point(lambda v: v // 2).save(picture)
    assert run(fixed)[0] == 1
    assert run({**fixed, "randomness.seed": 1})[0] == 8  # Other backbone weights
    assert run({**fixed, "model.data_preprocessor.std": [60, 60, 60]})[0] == 8
    assert run({**fixed, "model.backbone.frozen": False})[0] == 8


@on_cpu
def test_resuming_with_averaged_weights_and_testing_with_views_are_unaffected(demo_config):
    def run(name, max_gb):
        options = {
            **FROZEN,
            "custom_hooks": [{"type": "EMAHook", "momentum": 0.5}],
            "default_hooks.feature_cache": {"max_gb": max_gb, "in_tests": True},
            "tta.scales": [1],
            "work_dir": name,
        }
        train(load_config(demo_config, options))
        cfg = load_config(demo_config, options | {"train_cfg.max_epochs": 2})
        weights = train(cfg, resume="auto").model.state_dict()
        evaluate(cfg, f"{name}/epoch_2.pth", tta=True, out=f"{name}.pkl")
        saved = CheckpointLoader.load_checkpoint(f"{name}/epoch_2.pth")
        scores = [one["pred_instances"]["scores"] for one in mmengine.load(f"{name}.pkl")]
        return weights, saved["state_dict"], saved["ema_state_dict"], scores

    torch.testing.assert_close(run("cached", 1), run("uncached", 0), atol=1e-4, rtol=0)


def test_the_store_stays_within_its_size_and_keeps_what_this_run_uses(tmp_path):
    levels = [torch.randn(250)]
    old = FeatureStore(tmp_path, 3500)
    for key in "abcde":
        old.put(key, levels)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "c"]
    new = FeatureStore(tmp_path, 3500)
    assert torch.equal(new.get("a")[0], levels[0])
    for key in "xyz":
        new.put(key, levels)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "x", "y"]


@pytest.mark.parametrize("at", [0, 0.5, 0.99])
def test_a_damaged_file_is_made_again_in_a_full_store(tmp_path, at):
    levels = [torch.randn(250).bfloat16(), torch.zeros(0, 5)]
    store = FeatureStore(tmp_path, 1000)
    store.put("a", levels)
    damage(tmp_path / "a", at)
    assert store.get("a") is None
    store.put("a", levels)
    torch.testing.assert_close(store.get("a"), levels)


def test_a_full_disk_is_named(tmp_path):
    with room_for(5000), pytest.raises(GBDError, match="key: cannot be written"):
        FeatureStore(tmp_path, 10**6).put("key", [torch.randn(2000)])
    assert not any(tmp_path.iterdir())


@on_cpu
def test_a_frozen_neck_and_rpn_are_cached_too_and_change_nothing(demo_config, monkeypatch, tmp_path):
    monkeypatch.setenv("GBD_CACHE", str(tmp_path / "cache"))
    images, forward = [], RPNHead.forward
    monkeypatch.setattr(RPNHead, "forward", lambda rpn, x: images.append(len(x[0])) or forward(rpn, x))
    small = {
        **{f"model.{stage}.init_cfg": None for stage in ("backbone", "neck", "rpn_head")},
        **{f"{split}_dataloader.dataset.pipeline.{at}.scale": (96, 96) for split, at in (("train", 2), ("test", 1))},
        **{key: None for key in ("val_cfg", "val_dataloader", "val_evaluator")},
        "optim_wrapper.optimizer": {"_delete_": True, "type": "SGD", "lr": 0.1},
        "model.roi_head.bbox_head.block.inner_channels": 8,
        "train_dataloader.dataset.pipeline.3.prob": 0.0,
        "model.train_cfg.rpn.sampler.type": "PseudoSampler",  # Sampling for the RPN's loss would draw random numbers.
        "min_epoch_images": 0,
        "randomness.seed": 0,
    }

    def run(name, **options):
        cfg = load_config("evidence_gbd", small | options | {"work_dir": name}, data="work_dirs/demo/data")
        images.clear()
        weights = train(cfg).model.state_dict()
        evaluate(cfg, f"{name}/epoch_2.pth", out=f"{name}.pkl")
        found = [one["pred_instances"]["bboxes"] for one in mmengine.load(f"{name}.pkl")]
        return sum(images), (weights, found)

    assert run("first")[0] == 8 + 5
    computed, cached = run("second")
    assert computed == 0
    computed, uncached = run("third", **{"default_hooks.feature_cache.max_gb": 0})
    assert computed == 2 * 8 + 5
    torch.testing.assert_close(cached, uncached, atol=1e-2, rtol=0)
    assert run("fourth", **{"model.test_cfg.rpn.max_per_img": 7})[0] == 5
