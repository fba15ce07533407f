"""Test-time augmentation: several scales and flips of each image, whose detections are merged by box voting."""

import copy
from collections.abc import Sequence
from typing import Any

from mmdet.registry import MODELS
from mmengine.config import Config, ConfigDict
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdet_gbd.datasets.configs import find_steps, leaf_datasets, type_name
from mmdet_gbd.engine.ranks import bare_model
from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.box_voting import BoxVotingTTA

# The authors' accurate setting, whose short sides run from 400 to 800 around 600.
_TTA_DEFAULTS: dict[str, Any] = {
    "scales": (1, 2 / 3, 5 / 6, 7 / 6, 4 / 3),
    "flip": True,
    "nms_iou": 0.4,
    "vote_iou": 0.5,
    "enable": False,
}


def wants_tta(cfg: Config) -> bool:
    return bool((cfg.get("tta") or {}).get("enable"))


def _tta_settings(cfg: Config) -> ConfigDict:
    settings = ConfigDict({**_TTA_DEFAULTS, **cfg.get("tta", {})})
    scales = settings.scales = settings.scales if isinstance(settings.scales, list | tuple) else [settings.scales]
    if (
        len(settings) > len(_TTA_DEFAULTS)
        or not scales
        or not all(isinstance(s, int | float) and s > 0 for s in scales)
    ):
        raise GBDError(
            f"{cfg.filename}: `tta` takes {', '.join(_TTA_DEFAULTS)}, with scales as positive multiples of the test "
            f"size, but is {cfg.tta}."
        )
    return settings


def augment_test_data(cfg: Config) -> None:
    """Make the test pipelines give every view, in place. A config's own `tta_pipeline` is used as it is."""
    for dataset in leaf_datasets(cfg, "test"):
        dataset["pipeline"] = cfg.get("tta_pipeline") or _with_views(dataset["pipeline"], cfg)


def _with_views(pipeline: Sequence[dict], cfg: Config) -> list[dict]:
    """Scale and flip where the pipeline resizes. What follows, `AddProposals` included, runs once for each view."""
    settings = _tta_settings(cfg)
    places = [place for place, step in enumerate(pipeline) for _ in find_steps(step, "Resize")]
    if len(places) != 1:
        raise GBDError(
            f"{cfg.filename}: --tta scales the test pipeline's one Resize, but it has {len(places)}. "
            "Give the config a `tta_pipeline`."
        )
    before, (resize, *after, pack) = pipeline[: places[0]], pipeline[places[0] :]
    flips: list[dict] = [{"type": "RandomFlip", "prob": prob} for prob in ((0.0, 1.0) if settings.flip else (0.0,))]
    if type_name(resize) == "ProposalBroadcaster":  # MMDetection's own way to move proposals
        flips = [{**resize, "transforms": [flip]} for flip in flips]
    if "meta_keys" in pack:
        pack = {**pack, "meta_keys": (*pack["meta_keys"], "flip", "flip_direction")}
    choices = [[_scaled(resize, factor) for factor in settings.scales], flips, *([step] for step in [*after, pack])]
    return [*before, {"type": "TestTimeAug", "transforms": choices}]


def _scaled(step: dict, factor: float) -> dict:
    step = copy.deepcopy(step)
    resize = next(find_steps(step, "Resize"))
    key = "scale_factor" if resize.get("scale") is None else "scale"
    sides = resize[key] if isinstance(resize[key], list | tuple) else [resize[key]] * 2
    resize[key] = tuple(round(side * factor) if key == "scale" else side * factor for side in sides)
    return step


class MergeViewsHook(Hook):
    """Merges the views from `augment_test_data` during a test, by the config's `tta_model` or else by box voting."""

    priority = "LOWEST"  # Other hooks expect the detector itself.

    def before_test(self, runner: Runner) -> None:
        self._unmerged = runner.model
        cfg, model = runner.cfg, bare_model(runner)
        if cfg.get("tta_model"):
            runner.model = MODELS.build({**cfg.tta_model, "module": model})
            return
        settings, test_cfg = _tta_settings(cfg), model.test_cfg or {}
        settings.nms = {"type": "nms", "iou_threshold": settings.nms_iou}
        settings.max_per_img = test_cfg.get("rcnn", test_cfg).get("max_per_img", 100)
        runner.model = BoxVotingTTA(settings, module=model)

    def after_test(self, runner: Runner) -> None:
        runner.model = self._unmerged
