"""Each shipped architecture's gradients on a device, against the CPU's for the same weights and regions."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import init_default_scope
from timm.layers import DropPath
from torch import Tensor, nn

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.benchmark.workloads import random_batch
from mmdet_gbd.datasets.configs import find_steps
from mmdet_gbd.files import CONFIG_ROOT
from mmdet_gbd.models.backbones.updates import UpdatedLinear

# Rounding flips a few ReLUs and maxima. A wrong kernel is off by tens of percent.
TOLERANCE = 0.03


def _parts(node: Any) -> Iterator[str]:
    if isinstance(node, Mapping):
        yield from (str(node[key]) for key in ("type", "model_name", "merge", "update_rank") if key in node)
        node = list(node.values())
    for child in node if isinstance(node, list | tuple) else ():
        yield from _parts(child)


def architectures() -> list[Config]:
    """One shipped config for each combination of layers."""
    paths = sorted((CONFIG_ROOT / "gbd").rglob("*.py"), key=lambda path: (len(path.parts), path.name))
    distinct: dict[frozenset[str], Config] = {}
    for cfg in map(load_config, paths):
        distinct.setdefault(frozenset(_parts(cfg.model)), cfg)
    return list(distinct.values())


def scaled_down(cfg: Config, regions: int = 4, width: int = 8) -> Config:
    """`cfg`, changed in place to a few regions, a narrow block and random weights."""
    for sampler in find_steps(cfg.model, "RandomSampler"):
        sampler["num"] = regions
    for block in find_steps(cfg.model, "GatedBiDirectionalNeck"):
        block["inner_channels"] = width
    cfg.model.backbone.init_cfg = None
    return cfg


def _comparable(cfg: Config) -> Any:
    """A model in which every layer has a gradient, and nothing is drawn from a device's own random numbers."""
    init_default_scope("mmdet")
    torch.manual_seed(0)
    model = MODELS.build(cfg.model).train()
    for module in model.modules():
        if isinstance(module, nn.Dropout | nn.Dropout2d):
            module.p = 0.0
        elif isinstance(module, DropPath):
            module.drop_prob = 0.0
        elif isinstance(module, UpdatedLinear):
            nn.init.normal_(module.update_up, std=0.02)
        elif isinstance(module, nn.BatchNorm2d) and not module.weight.any():  # A residual branch that starts shut
            nn.init.constant_(module.weight, 0.3)
    return model


def _gradients(model: Any, batch: dict[str, Any]) -> dict[str, Tensor]:
    torch.manual_seed(0)  # MMDetection samples regions with the CPU's generator.
    losses = model(**model.data_preprocessor(copy.deepcopy(batch), True), mode="loss")
    model.parse_losses(losses)[0].backward()
    return {name: weight.grad.cpu() for name, weight in model.named_parameters() if weight.grad is not None}


def gradient_errors(cfg: Config, device: torch.device, shape: tuple[int, int]) -> dict[str, float]:
    """For each trained tensor, the length of its gradient's error over that of the CPU's gradient, in float32."""
    reference = _comparable(cfg)
    tested = copy.deepcopy(reference).to(device)
    batch = random_batch(reference, 2, shape, 50)
    if reference.with_rpn:  # An untrained RPN's scores are so alike that rounding would reorder its proposals.
        proposals = [sample.gt_instances.new(bboxes=sample.gt_instances.bboxes + 3) for sample in batch["data_samples"]]
        reference.rpn_head.predict_by_feat = lambda *args, **kwargs: [one.clone() for one in proposals]
        tested.rpn_head.predict_by_feat = lambda *args, **kwargs: [one.to(device) for one in proposals]
    expected = _gradients(reference, batch)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        actual = _gradients(tested, batch)
    # A gradient that is zero in theory, such as a bias's before a norm, is all rounding.
    floor = 1e-6 * max(float(gradient.norm()) for gradient in expected.values())
    return {
        name: float((actual[name] - right).norm() / right.norm().clamp(min=floor)) for name, right in expected.items()
    }
