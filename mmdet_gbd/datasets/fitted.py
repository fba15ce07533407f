"""The settings that `fit_to_data` chooses, as a config's `fitted` entry and a checkpoint's `meta` hold them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mmdet.models.task_modules import AnchorGenerator
from mmengine.config import Config

from mmdet_gbd.compat.config_files import overrides_of
from mmdet_gbd.datasets.configs import SPLITS, find_steps, metrics_of, type_name
from mmdet_gbd.errors import GBDError
from mmdet_gbd.tiling import MIN_TILE, is_tile_size

FITTED = "fitted"

_MAX_SIDE = 16_384
_MAX_COUNT = 100_000
_COCO_DETECTIONS = 100
_SIZE_KEYS = {"Resize": "scale", "RandomResize": "scale", "RandomChoiceResize": "scales"}
_MODEL_KEYS = ("model.rpn_head.anchor_generator", "model.train_cfg", "model.test_cfg")


class Limits(NamedTuple):
    """A config's `fit_to_data` entry."""

    min_object: float | None = None  # The size that small objects should have in the network's input
    max_zoom: float = 1.5  # How many times the config's picture size is affordable
    tile: int | None = None  # A tile's side, or 0 for no tiles, instead of the chosen one


class Fitted(NamedTuple):
    """The counts are for one pass of the model, over a picture or a tile."""

    picture_side: int  # The longer side of the test pipeline's `Resize`
    anchor_sizes: list[float]  # The `base_sizes` of the RPN's levels
    proposals: int
    detections: int
    tile: int  # A tile's side in the picture's own pixels, or 0

    @classmethod
    def parse(cls, entry: Any, origin: str | None) -> "Fitted":
        """From a file, which may hold anything."""
        if isinstance(entry, Mapping) and set(entry) == set(cls._fields):
            side, anchors, proposals, detections, tile = (entry[name] for name in cls._fields)
            if (
                _within(side, 1, _MAX_SIDE, int)
                and isinstance(anchors, list | tuple)
                and all(_within(size, 1, _MAX_SIDE, float) for size in anchors)
                and _within(proposals, 1, _MAX_COUNT, int)
                and _within(detections, -1, _MAX_COUNT, int)
                and is_tile_size(tile)
            ):
                return cls(side, list(anchors), proposals, detections, tile)
        raise GBDError(
            f"{origin}: its `{FITTED}` entry is damaged or from a later version. Expected sizes and counts under "
            f"{', '.join(cls._fields)}, got {entry!r:.200}."
        )


def _within(value: Any, low: float, high: float, kind: type) -> bool:
    return type(value) in (int, kind) and low <= value <= high


def limits_of(cfg: Config) -> Limits | None:
    """None where fitting is off."""
    entry = cfg.get("fit_to_data")
    if entry is None or isinstance(entry, bool):
        return Limits() if entry else None
    if isinstance(entry, Mapping) and set(entry) <= set(Limits._fields):
        limits = Limits(**entry)
        if (
            (limits.min_object is None or _within(limits.min_object, 1, 256, float))
            and _within(limits.max_zoom, 1, 8, float)
            and (limits.tile is None or is_tile_size(limits.tile))
        ):
            return limits
    raise GBDError(
        f"{cfg.filename}: fit_to_data takes True, or any of min_object (1 to 256 pixels), max_zoom (1 to 8) and tile "
        f"(0, or at least {MIN_TILE} pixels), but is {entry}."
    )


def fitted_in(holder: Any, origin: str | None) -> Fitted | None:
    """The entry of a config or of a checkpoint's `meta`, if it has one."""
    entry = holder.get(FITTED) if isinstance(holder, Mapping | Config) else None
    return None if entry is None else Fitted.parse(entry, origin)


def tile_size(cfg: Config) -> int:
    """The side of the tiles that the config's model runs on, or 0."""
    if (limits := limits_of(cfg)) and limits.tile is not None:
        return limits.tile
    return fitted.tile if (fitted := fitted_in(cfg, cfg.filename)) else 0


def input_size(cfg: Mapping) -> tuple[int, int] | None:
    """The long and the short side that pictures are resized to fit for testing, if the config says."""
    for split in reversed(SPLITS):
        for step in find_steps(cfg.get(f"{split}_dataloader"), "Resize"):
            if scale := step.get("scale"):
                return (scale, scale) if isinstance(scale, int) else (max(scale), min(scale))
    return None


def anchors_of(cfg: Config) -> AnchorGenerator:
    """The RPN's anchors. It refuses a config that has none, or lacks anything else that fitting sets."""
    model = cfg.get("model") or {}
    anchors = (model.get("rpn_head") or {}).get("anchor_generator") or {}
    if type_name(anchors) != "AnchorGenerator" or "rcnn" not in (model.get("test_cfg") or {}) or not input_size(cfg):
        raise GBDError(
            f"{cfg.filename}: fit_to_data, and weights that were trained with it, need a two-stage detector such as "
            "Faster R-CNN, with an AnchorGenerator in its RPN and a Resize with a `scale` in its test pipeline."
        )
    return AnchorGenerator(**{key: value for key, value in anchors.items() if key != "type"})


def settings_of(cfg: Config) -> Fitted:
    """What the config has now."""
    anchors, limits = list(anchors_of(cfg).base_sizes), cfg.model.test_cfg
    return Fitted(max(input_size(cfg) or ()), anchors, limits.rpn.max_per_img, limits.rcnn.max_per_img, tile_size(cfg))


def size_is_overridden(cfg: Config) -> bool:
    return any(
        "_dataloader" in key and "pipeline" in key and "scale" in f"{key} {value}"
        for key, value in overrides_of(cfg).items()
    )


def apply_fitted(cfg: Config, fitted: Fitted) -> None:
    """Change the config in place, apart from what the user's overrides set, and record the result in it."""
    before, model = settings_of(cfg), cfg.model
    if not size_is_overridden(cfg):
        _zoom_pipelines(cfg, fitted.picture_side / before.picture_side)
    model.rpn_head.anchor_generator.base_sizes = list(fitted.anchor_sizes)
    if fitted.proposals > before.proposals:
        for stage in filter(None, (model.test_cfg.rpn, (model.get("train_cfg") or {}).get("rpn_proposal"))):
            stage.max_per_img = max(stage.max_per_img, fitted.proposals)
            if stage.get("nms_pre", -1) > 0:  # It counts for each level, and a crowd is all on one.
                stage.nms_pre = max(stage.nms_pre, 3 * fitted.proposals)
    model.test_cfg.rpn.max_per_img, model.test_cfg.rcnn.max_per_img = fitted.proposals, fitted.detections
    cfg.merge_from_dict({key: value for key, value in overrides_of(cfg).items() if key.startswith(_MODEL_KEYS)})
    cfg[FITTED] = settings_of(cfg)._replace(tile=fitted.tile)._asdict()


def score_crowds(cfg: Config) -> None:
    """Lift the limit of COCO's metric, in place, where tiles or fitted settings give more detections than it takes."""
    if tile_size(cfg) or (cfg.get(FITTED) and settings_of(cfg).detections > _COCO_DETECTIONS):
        score_every_detection(cfg)


def score_every_detection(cfg: Config) -> None:
    """Lift the limit of COCO's metric, in place, unless the config insists on it."""
    for metric in (*metrics_of(cfg, "val"), *metrics_of(cfg, "test")):
        if type_name(metric) in ("CocoMetric", "GBDCocoMetric"):
            metric.update(type="GBDCocoMetric", every_detection=metric.get("every_detection", True))


def recall_fitted(cfg: Config, meta: Any, name: str) -> None:
    """Give the config the settings in the `meta` of the checkpoint `name`, unless it was saved with them."""
    fitted = fitted_in(meta, name)
    if fitted is None or fitted == fitted_in(cfg, cfg.filename):
        return
    if len(fitted.anchor_sizes) != (levels := anchors_of(cfg).num_levels):
        raise GBDError(f"{name}: made for an RPN of {len(fitted.anchor_sizes)} levels, and the config's has {levels}.")
    apply_fitted(cfg, fitted)


def _zoom_pipelines(cfg: Config, zoom: float) -> None:
    def zoomed(size: Any) -> Any:
        return type(size)(map(zoomed, size)) if isinstance(size, list | tuple) else round(size * zoom)

    loaders = [cfg.get(f"{split}_dataloader") for split in SPLITS]
    for kind, key in _SIZE_KEYS.items():
        for step in {id(step): step for step in find_steps(loaders, kind)}.values():  # Splits can share a step.
            if step.get(key):
                step[key] = zoomed(step[key])
