"""A detector's architecture as data: its `model` and pipelines, written as one Python literal.

To MMEngine a config is a program: it imports any dotted `type`, and many arguments name a file or a host. So text is
accepted only under the keys below, and only as one of their words. All else must be a number, a truth value or None.
"""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.config import Config, ConfigDict

from mmdet_gbd.datasets.configs import leaf_datasets, metrics_of, read_masks_if_scored, type_name
from mmdet_gbd.errors import GBDError

_PARTS = {"model", "train_pipeline", "test_pipeline"}
_WORDS = {
    "type": """
        FasterRCNN DetDataPreprocessor TimmBackbone TokenPyramid RPNHead AnchorGenerator DeltaXYWHBBoxCoder
        GBDRoIHead MultiContextRoIExtractor RoIAlign RoIPool GBDBBoxHead FCTail GatedBiDirectionalNeck
        TwoResolutionBackbone TwoResolutionPyramid BatchedRPNHead RefiningRoIHead SingleRoIExtractor FCNMaskHead BN
        CrossEntropyLoss L1Loss SmoothL1Loss GIoULoss MaxIoUAssigner RandomSampler nms
        LoadImageFromFile LoadAnnotations LoadMaskAnnotations PackDetInputs
        Resize RandomResize RandomChoice RandomCrop RandomFlip
    """,
    "model_name": "vit_small_patch14_dinov2 resnet18 resnet50",
    "train_from": "layer1 layer2 layer3 layer4",
    "merge": "conv max",
    "meta_keys": "img_id img_path ori_shape img_shape scale_factor instances",
}
# timm takes any other key as an argument, and some of those open a file or download without any text.
_TIMM_KEYS = {"type", "model_name", "out_indices", "frozen", "norm_eval", "dynamic_img_size", "train_from"}
_TIMM_KEYS |= {"token_stride", "fine", "fine_checkpoint"}  # `TwoResolutionBackbone` keeps these from timm.
_REACHING_KEYS = {"init_cfg", "pretrained", "backend_args", "file_client_args"}
_EMPTIED_KEYS = {"fine_checkpoint"}  # They name a file too, but their component cannot be built without them.


def architecture_of(cfg: Config) -> str:
    """The text for a config. Its starting weights are left out, since a trained model has no use for them."""
    pipelines = {f"{split}_pipeline": next(leaf_datasets(cfg, split)).pipeline for split in ("train", "test")}
    text = repr(without_sources({"model": cfg.model, **pipelines}))
    if problem := _problem(text):
        raise GBDError(f"A model file cannot hold {problem}. To train this model, name its config.")
    return text


def apply_architecture(cfg: Config, text: Any, origin: str) -> None:
    """Give `cfg` the model and pipelines in a file's `text`, which may hold anything, in place."""
    if problem := _problem(text):
        raise GBDError(f"{origin}: its architecture has {problem}. It is damaged, or needs a later mmdet-gbd.")
    for key, value in ast.literal_eval(text).items():
        cfg[key] = value
    for split, pipeline in (("train", "train"), ("val", "test"), ("test", "test")):
        for dataset in leaf_datasets(cfg, split):
            dataset.pipeline = ConfigDict(ast.literal_eval(text))[f"{pipeline}_pipeline"]
    match_metrics_to_model(cfg)


def has_mask_head(cfg: Config) -> bool:
    return bool((cfg.model.get("roi_head") or {}).get("mask_head"))


def match_metrics_to_model(cfg: Config) -> None:
    """Score masks where the model has them, in place. They come first, so that the best model is chosen by them."""
    score_masks(cfg, has_mask_head(cfg))


def score_masks(cfg: Config, has_masks: bool) -> None:
    """The same for a model that the config does not describe."""
    for metric in (*metrics_of(cfg, "val"), *metrics_of(cfg, "test")):
        if type_name(metric) == "GBDCocoMetric" and has_masks:
            metric.update(metric=["segm", "bbox"], partial_masks=True)
        elif metric.pop("partial_masks", False):
            metric.update(metric="bbox")
    read_masks_if_scored(cfg)


def without_sources(node: Any) -> Any:
    """A part of a config as plain data, less the entries that say where its first weights come from."""
    if isinstance(node, Mapping):
        kept = {key: value for key, value in node.items() if key not in ("init_cfg", "_scope_")}
        return {key: None if key in _EMPTIED_KEYS else without_sources(value) for key, value in kept.items()}
    return type(node)(map(without_sources, node)) if isinstance(node, list | tuple) else node


def _problem(text: Any) -> str | None:
    try:
        parts = ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return "something other than plain data"
    if not isinstance(parts, dict) or set(parts) != _PARTS:
        return f"other parts than {', '.join(sorted(_PARTS))}"
    return next(_refused(parts, "", ""), None)


def _refused(node: Any, path: str, key: str) -> Iterator[str]:
    """`key` is that of the nearest dictionary above `node`."""
    if isinstance(node, dict):
        for name, value in node.items():
            unknown = "model_name" in node and name not in _TIMM_KEYS
            reaching = name in _REACHING_KEYS or (name in _EMPTIED_KEYS and value is not None)
            if not isinstance(name, str) or name.startswith("_") or reaching or unknown:
                yield f"the key {name!r:.60} in {path}"
            yield from _refused(value, f"{path}.{name}".lstrip("."), name)
    elif isinstance(node, list | tuple):
        for value in node:
            yield from _refused(value, path, key)
    elif not (node is None or isinstance(node, int | float) or node in _WORDS.get(key, "").split()):
        yield f"{path} = {node!r:.60}"
