"""Every architecture's commands on the simulated GPU. `test_placement.py` runs this file in a process of its own."""

import json
from pathlib import Path

import cv2
import pytest
import torch

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.apis.runs import train
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.datasets.configs import SPLITS, find_steps, leaf_datasets
from mmdet_gbd.datasets.demo import write_demo_data
from mmdet_gbd.ops.pooling import RoIPool
from mmdet_gbd.proposals.rpn import RPNGenerator
from tests.placement import simulated_gpu
from tests.tiny_models import _VARIANTS

ARCHITECTURES = _VARIANTS | {
    "transformer": (
        "faster_rcnn_gbd_dinov2_voc07",
        "backbone=dict(depth=2, out_indices=(0, 1), img_size=56), test_cfg=dict(rpn=dict(max_per_img=20))",
    ),
    "two_resolutions": (
        "faster_rcnn_gbd_dinov2_fine_voc07",
        "backbone=dict(depth=2, out_indices=(0, 1), img_size=56), test_cfg=dict(rpn=dict(max_per_img=20))",
    ),
    "regions": (
        "multi_region_bninception_ilsvrc",
        """backbone=dict(last='3a'), roi_head=dict(
        bbox_roi_extractor=dict(output_size=2, out_channels=256, featmap_stride=8),
        bbox_head=dict(in_channels=256, roi_feat_size=2, tail=dict(first='3b', last='3b')))""",
    ),
    "crops": (
        "rcnn_gbd_bninception_ilsvrc",
        """roi_head=dict(bbox_roi_extractor=dict(roi_layer=dict(output_size=16)), bbox_head=dict(roi_feat_size=16,
        stem=dict(last='stem'), tail=dict(first='3a', last='3a'), block=dict(inner_channels=8), recompute=8))""",
    ),
}


@pytest.fixture(scope="module", autouse=True)
def _gpu():
    simulated_gpu.install()


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_demo_data(tmp_path / "data", train=2, val=1)
    for path in Path("data").glob("*.json"):
        coco = json.loads(path.read_text())
        for annotation in coco["annotations"]:
            x, y, width, height = annotation["bbox"]
            annotation["segmentation"] = [[x, y, x + width, y, x, y + height]]
        path.write_text(json.dumps(coco))


def one_step_config(name):
    """Write the architecture's config, for one step from random weights on the folder's small images."""
    base, model = ARCHITECTURES[name]
    Path("base.py").write_text(f"_base_ = 'mmdet_gbd::{base}.py'\nmodel = dict({model})\nmin_epoch_images = 0\n")
    cfg = load_config("base.py", data="data")
    cfg.merge_from_dict({"load_from": None, "model.backbone.init_cfg": None, "model.test_cfg.rcnn.score_thr": 0.0})
    cfg.merge_from_dict({"randomness.seed": 0, "log_processor.by_epoch": False, "param_scheduler": []})
    cfg.train_cfg = dict(type="IterBasedTrainLoop", max_iters=1)
    cfg.default_hooks.checkpoint = dict(type="CheckpointHook", by_epoch=False, interval=1)
    for split in SPLITS:
        cfg[f"{split}_dataloader"].update(num_workers=0, persistent_workers=False, batch_size=1 + (split == "train"))
        cfg[f"{split}_dataloader"].pin_memory = False  # Pinning needs a real driver.
        for dataset in leaf_datasets(cfg, split):
            for resize in (*find_steps(dataset, "Resize"), *find_steps(dataset, "RandomResize")):
                resize["scale"] = (64, 64)
            for proposals in find_steps(dataset):
                proposals["max_proposals"] = 6
    for sampler in find_steps(cfg.model, "RandomSampler"):
        sampler["num"] = 4
    for tail in find_steps(cfg.model, "FCTail"):
        tail["widths"] = [16] * len(tail["widths"])
    cfg.dump("tiny.py")
    return "tiny.py"


def first_photo():
    return min(Path("data/val").iterdir())


@pytest.mark.parametrize("flags", [[], ["--amp"]], ids=["float32", "amp"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_train_test_and_detect(cli, name, flags):
    config, weights = one_step_config(name), "work_dirs/tiny/iter_1.pth"
    places = set()

    def note(module, inputs, output):
        if isinstance(module, torch.nn.Conv2d):
            places.add((output.device.type, output.dtype.itemsize))

    for command in (
        ["train", config],
        ["test", config, weights],
        ["detect", "data/train", "--config", config, "--weights", weights, "--score-thr", 0],
    ):
        places.clear()
        with torch.nn.modules.module.register_module_forward_hook(note):
            status, _, err = cli(*command, *flags)
        assert status == 0, err
        assert ("cuda", 2 if flags else 4) in places, command[0]
    assert all(weight.isfinite().all() for weight in read_checkpoint(weights)["state_dict"].values())


def test_the_rpn_generator():
    config = one_step_config("faster")
    trained = train(load_config(config)).model
    assert trained.rpn_head.rpn_cls.weight.is_cuda
    generator = RPNGenerator(config, "work_dirs/tiny/iter_1.pth", count=5)
    assert generator(cv2.imread(str(first_photo()))).shape == (5, 4)
    assert next(generator._network[0].parameters()).is_cuda


def test_gradients_are_the_cpus():
    maps, rois = torch.randn(1, 2, 9, 9), torch.tensor([[0.0, 1, 1, 7, 6]])
    weights = [torch.ones(2, 1, 1, device=device, requires_grad=True) for device in ("cpu", "cuda")]
    losses = [RoIPool(2, 1.0)(maps.to(one) * one, rois.to(one.device)).square().sum() for one in weights]
    losses[1].backward()
    torch.testing.assert_close(weights[1].grad.cpu(), torch.autograd.grad(losses[0], weights[0])[0])


def test_a_planted_cpu_tensor_is_caught(cli, monkeypatch):
    pool = RoIPool.forward
    monkeypatch.setattr(RoIPool, "forward", lambda self, maps, rois: pool(self, maps, rois + torch.zeros(5)))
    status, _, err = cli("train", one_step_config("fast"))
    assert status == 1 and "shape (5,) on the CPU" in err
