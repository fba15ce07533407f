"""The work that is timed: the block alone, a detector's inference, and its training step. Inputs are random."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmdet_gbd.benchmark.baselines import PlainNeck, plain_detector, stock_detector, without_screening
from mmdet_gbd.benchmark.measure import Contender
from mmdet_gbd.errors import GBDError
from mmdet_gbd.models import GatedBiDirectionalNeck
from mmdet_gbd.models.precision import keep_geometry_in_float32


@dataclass(frozen=True)
class Setup:
    """Where and in what precision to run. The baseline stays in float32 unless `equal_precision` is set."""

    device: torch.device
    precision: torch.dtype = torch.float32
    equal_precision: bool = False

    def contender(
        self, name: str, model: nn.Module, run: Callable[[], Any], extra: tuple[Tensor, ...] = ()
    ) -> Contender:
        dtype = self.precision if name.startswith("ours") or self.equal_precision else torch.float32

        def in_precision() -> Any:
            with nullcontext() if dtype == torch.float32 else torch.autocast(self.device.type, dtype):
                return run()

        return Contender(name, in_precision, [*model.parameters(), *extra], dtype)


def block_inference(setup: Setup, channels: int, size: int, regions: int) -> list[Contender]:
    ours = GatedBiDirectionalNeck(channels).to(setup.device).eval()
    contexts = torch.randn(regions, 4, channels, size, size, device=setup.device).relu_()

    def contender(name: str, block: nn.Module) -> Contender:
        return setup.contender(name, block, torch.no_grad()(lambda: block(contexts)), (contexts,))

    return [contender("plain", PlainNeck(ours)), contender("ours", ours)]


def _random_boxes(count: int, height: int, width: int) -> Tensor:
    """Sides spread evenly on a log scale, from a thirtieth of the image to all of it."""
    image = torch.tensor([width, height])
    sides = image * 30 ** -(0.8 * torch.rand(count, 1) + 0.2 * torch.rand(count, 2))
    corner = (image - sides) * torch.rand(count, 2)
    return torch.cat([corner, corner + sides], dim=1)


def random_batch(detector: Any, images: int, shape: tuple[int, int], proposals: int) -> dict[str, list[Any]]:
    """What a data loader would give `detector`."""
    samples = []
    for _ in range(images):
        sample = DetDataSample(metainfo={"img_shape": shape, "ori_shape": shape, "scale_factor": (1.0, 1.0)})
        sample.gt_instances = InstanceData(bboxes=_random_boxes(4, *shape), labels=torch.zeros(4, dtype=torch.long))
        if detector.with_mask:
            sample.gt_instances.masks = BitmapMasks(torch.ones(4, *shape).numpy(), *shape)
        if not detector.with_rpn:
            sample.proposals = InstanceData(bboxes=_random_boxes(proposals, *shape))
        samples.append(sample)
    return {"inputs": list(torch.randint(256, (images, 3, *shape), dtype=torch.uint8)), "data_samples": samples}


def _build(cfg: Config, setup: Setup, proposals: int) -> Any:
    init_default_scope("mmdet")
    model = copy.deepcopy(cfg.model)
    if "roi_head" not in model:
        raise GBDError(f"{cfg.filename}: the benchmark needs a detector with a RoI head.")
    if model.test_cfg.get("rpn"):
        model.test_cfg.rpn.update(max_per_img=proposals, nms_pre=max(proposals, model.test_cfg.rpn.nms_pre))
    detector = MODELS.build(model).to(setup.device)
    keep_geometry_in_float32(detector)
    return detector


def _force_screen_share(detector: Any, share: float) -> None:
    """Have the untrained screen pass an even `share` of the regions, by setting its background logit."""

    def set_background(module: nn.Module, inputs: Any, logits: Tensor) -> None:
        passed = (torch.arange(len(logits) + 1, device=logits.device) * share).floor().diff()
        logits[:, -1] = logits.max() + 30 * (1 - passed) - 10 * passed

    head = detector.roi_head
    screen = head.bbox_head if hasattr(head, "gbd") else head.screen
    for name, module in screen.named_modules():
        if name.endswith("fc_cls"):
            module.register_forward_hook(set_background)


def detector_inference(
    setup: Setup, cfg: Config, shape: tuple[int, int], proposals: int, screen_share: float, against: str
) -> list[Contender]:
    """One image, from pixels to detections after NMS."""
    ours = _build(cfg, setup, proposals).eval()
    batch = random_batch(ours, 1, shape, proposals)
    has_screen = hasattr(ours.roi_head, "gbd") or getattr(ours.roi_head, "screen", None) is not None
    if has_screen:
        _force_screen_share(ours, screen_share)
    models = {against: stock_detector(ours) if against == "stock" else plain_detector(ours)}
    if has_screen:
        models["ours, no screening"] = without_screening(ours)
    models["ours"] = ours

    def contender(name: str, model: Any) -> Contender:
        return setup.contender(name, model, torch.no_grad()(lambda: model.test_step(copy.deepcopy(batch))))

    return [contender(name, model) for name, model in models.items()]


def detector_training(
    setup: Setup, cfg: Config, shape: tuple[int, int], proposals: int, against: str
) -> list[Contender]:
    """One step at the config's batch size and number of sampled regions, with the optimiser's update."""
    ours = _build(cfg, setup, proposals).train()
    batch = random_batch(ours, cfg.train_dataloader.batch_size, shape, proposals)

    def contender(name: str, model: Any) -> Contender:
        wrapper = build_optim_wrapper(model, {"optimizer": cfg.optim_wrapper.optimizer})
        # An optimiser makes its state at the first update, and the state counts as resident memory.
        wrapper.update_params(sum(0 * parameter.sum() for parameter in model.parameters()))
        state = [value for entry in wrapper.optimizer.state.values() for value in entry.values()]

        def step() -> None:
            losses = model(**model.data_preprocessor(copy.deepcopy(batch), True), mode="loss")
            with torch.autocast(setup.device.type, enabled=False):
                wrapper.update_params(model.parse_losses(losses)[0])

        return setup.contender(name, model, step, tuple(filter(torch.is_tensor, state)))

    baseline = stock_detector(ours) if against == "stock" else plain_detector(ours)
    return [contender(against, baseline), contender("ours", ours)]
