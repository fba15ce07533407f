import itertools

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.benchmark.workloads import random_batch
from mmdet_gbd.files import CONFIG_ROOT
from tools.gpu_check.gradients import scaled_down

SHIPPED = sorted((CONFIG_ROOT / "gbd").rglob("*.py"))


def fragments(kind):
    return [str(path) for path in sorted(CONFIG_ROOT.glob(f"_base_/{kind}/*.py")) if path.stem != "proposal_pipelines"]


def with_three_detections(cfg):
    cfg.model.test_cfg.rcnn.update(score_thr=0.0, max_per_img=3)
    if cfg.model.test_cfg.get("rpn"):
        cfg.model.test_cfg.rpn.max_per_img = 3
    return cfg


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_every_shipped_config_takes_a_step_and_predicts(path, device):
    cfg = with_three_detections(scaled_down(load_config(path)))
    model = MODELS.build(cfg.model).to(device)
    weights = [weight for weight in model.roi_head.parameters() if weight.requires_grad]
    before = [weight.clone() for weight in weights]
    wrapper = build_optim_wrapper(model, cfg.optim_wrapper)
    for _ in range(cfg.optim_wrapper.get("accumulative_counts", 1)):
        assert model.train().train_step(random_batch(model, 1, (64, 96), 3), wrapper)["loss"].isfinite()
    assert not all(map(torch.equal, before, weights))
    with torch.no_grad():
        (result,) = model.eval().test_step(random_batch(model, 1, (64, 96), 3))
    assert len(result.pred_instances) == 3
    assert result.pred_instances.bboxes.isfinite().all()


def test_any_dataset_model_and_schedule_combine_with_the_runtime(tmp_path):
    runtime = str(CONFIG_ROOT / "_base_/default_runtime.py")
    kinds = [fragments("datasets"), fragments("models"), fragments("schedules"), [runtime]]
    keys = {path: set(Config.fromfile(path)) for path in itertools.chain(*kinds)}
    for bases in itertools.product(*kinds):  # MMEngine refuses bases that share a key.
        assert sum(len(keys[path]) for path in bases) == len(set().union(*map(keys.get, bases))), bases
    for turn in range(max(map(len, kinds))):  # Each fragment is also loaded in one combination.
        bases = [paths[turn % len(paths)] for paths in kinds]
        (tmp_path / "combined.py").write_text(f"_base_ = {bases!r}")
        cfg = load_config(tmp_path / "combined.py")
        assert cfg.model and cfg.train_cfg and cfg.optim_wrapper and cfg.test_evaluator and cfg.default_hooks
        assert cfg.train_dataloader.sampler.type == "DefaultSampler"  # An endless one would never finish an epoch.


@pytest.mark.parametrize(
    ("baseline", "gbd"),
    [
        ("demo/fast_rcnn.py", "demo/fast_rcnn_gbd.py"),
        ("faster_rcnn_r18_voc07", "faster_rcnn_gbd_r18_voc07"),
        ("faster_rcnn_dinov2_voc07", "faster_rcnn_gbd_dinov2_voc07"),
        ("evidence_one_context", "evidence_best"),
        ("padding_0.2", "journal"),
    ],
)
def test_gbd_differs_from_its_baseline_only_in_the_head(baseline, gbd):
    baseline, gbd = load_config(baseline), load_config(gbd)
    assert "GatedBiDirectionalNeck" not in baseline.text  # The text includes that of every base.
    assert gbd.model.roi_head.bbox_head.block.type == "GatedBiDirectionalNeck"
    for cfg in (baseline, gbd):
        del cfg.model.roi_head, cfg.default_hooks.visualization
        cfg.model.test_cfg.rcnn.pop("screen_thr", None)
    assert baseline.to_dict() == gbd.to_dict()


def test_the_papers_detector_has_the_papers_sizes_and_one_class_count():
    cfg = load_config("fast_rcnn_gbd_bninception_coco", {"model.roi_head.bbox_head.num_classes": 3})
    head = MODELS.build(cfg.model).roi_head
    assert round(sum(weight.numel() for weight in head.bbox_head.block.parameters()) / 1e5) == 932
    assert head.bbox_head.fc_cls.weight.shape == (4, 4096)
    assert head.bbox_head.fc_reg.out_features == head.screen.head.fc_reg.out_features == 12


@pytest.mark.parametrize(("data", "images"), [("coco", 117_266), ("voc0712", 16_551), ("ilsvrc", None)])
@pytest.mark.parametrize("model", ["fast_rcnn_bninception", "fast_rcnn_gbd_bninception"])
def test_the_schedule_is_the_authors(model, data, images):
    cfg = load_config(f"{model}_{data}")
    loader = cfg.train_dataloader
    assert (loader.batch_size, loader.batch_sampler.type) == (12, "SharedBatchSampler")
    assert loader.batch_size * cfg.model.train_cfg.rcnn.sampler.num == 192
    unit = images // 12 if images else 1
    assert (cfg.train_cfg.get("max_epochs") or cfg.train_cfg.max_iters) * unit == pytest.approx(120_000, rel=0.025)
    assert [step * unit for step in cfg.param_scheduler[1].milestones] == pytest.approx([60_000], rel=0.025)


def test_biases_outside_the_block_learn_twice_as_fast_and_only_weights_outside_it_decay():
    cfg = scaled_down(load_config("fast_rcnn_gbd_bninception_coco"))
    model = MODELS.build(cfg.model)
    names = {weight: name for name, weight in model.named_parameters()}
    groups = build_optim_wrapper(model, cfg.optim_wrapper).optimizer.param_groups
    rates = {
        (".block." in name, name.rpartition(".")[2], group["lr"], group["weight_decay"])
        for group in groups
        if "screen" not in (name := names[group["params"][0]]) and group["params"][0].requires_grad
    }
    outside = {(False, "weight", 5e-4, 5e-4), (False, "bias", 1e-3, 0)}
    assert rates == outside | {(True, "weight", 5e-4, 0), (True, "bias", 5e-4, 0)}


def test_voc0712_trains_on_both_years():
    datasets = load_config("fast_rcnn_gbd_bninception_voc0712").train_dataloader.dataset.datasets
    assert [dataset.ann_file[:7] for dataset in datasets] == ["VOC2007", "VOC2012"]
