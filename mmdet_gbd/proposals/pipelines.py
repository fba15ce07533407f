"""Rewriting the pipelines that hold `AddProposals`, so that proposals follow the image. No other one is touched."""

from collections.abc import Iterator, Mapping
from typing import Any

import mmcv.transforms
from mmdet.datasets import transforms
from mmdet.registry import TRANSFORMS
from mmengine.config import Config

from mmdet_gbd.datasets.configs import find_steps, leaf_datasets, type_name
from mmdet_gbd.errors import GBDError
from mmdet_gbd.proposals.tracking import TRACKERS

_CANNOT_FOLLOW = (
    *(transforms.Albu, transforms.CachedMixUp, transforms.CachedMosaic, transforms.CopyPaste, transforms.InstaBoost),
    *(transforms.MixUp, transforms.Mosaic, transforms.RandomAffine, transforms.RandomCenterCropPad),
    *(transforms.RandomShift, mmcv.transforms.CenterCrop, mmcv.transforms.Resize),
)
_LOADERS = ("LoadImageFromFile", "LoadImageFromNDArray", "InferencerLoader")


def track_moves(cfg: Config) -> None:
    """Put `TrackMove` around the transforms that need it, in place, and refuse those that proposals cannot follow."""
    for pipeline in _pipelines(cfg):
        if additions := list(find_steps(pipeline)):
            tracked = _track(pipeline)
            for step in additions:
                step["tracked"] = tracked


def keep_original_images(cfg: Config) -> None:
    """Let the test pipelines make proposals for arrays, by `KeepOriginalImage` after the loader, in place."""
    for dataset in leaf_datasets(cfg, "test"):
        if any(find_steps(dataset)) and not any(find_steps(dataset, "KeepOriginalImage")):
            steps = []
            for step in dataset["pipeline"]:
                loads = isinstance(step, Mapping) and type_name(step) in _LOADERS
                steps += [step, {"type": "KeepOriginalImage"}] if loads else [step]
            dataset["pipeline"] = steps


def _pipelines(node: Any) -> Iterator[Any]:
    """Entries such as `tta_pipeline`, and whole datasets: a wrapper's pipeline continues that of the one inside."""
    if isinstance(node, Mapping) and "type" in node and "pipeline" in node:
        yield node
    elif isinstance(node, Config | Mapping):
        for key, child in node.items():
            yield from [child] if str(key).endswith("_pipeline") else _pipelines(child)
    elif isinstance(node, list | tuple):
        for child in node:
            yield from _pipelines(child)


def _track(node: Any) -> bool:
    """Whether every transform under `node` is now accounted for. One that is already built cannot be."""
    if isinstance(node, dict):
        if type_name(node) == "TrackMove":
            return True
        for key in ("type", "resize_type"):
            kind = _transform_class(node.get(key), node.get("_scope_"))
            method = getattr(kind, "transform", None)
            if any(method is stock.transform for stock in _CANNOT_FOLLOW):
                name = f"{kind.__module__.partition('.')[0]}'s {kind.__name__}"
                raise GBDError(f"Proposals cannot follow {name}. Take it out of the pipeline.")
            if key == "type" and method in TRACKERS:
                step = dict(node)
                node.clear()
                node.update(type="TrackMove", step=step)
                return True
        node = list(node.values())
    if isinstance(node, list | tuple):
        accounted_for = [_track(child) for child in node]
        return all(accounted_for)
    return not isinstance(node, mmcv.transforms.BaseTransform)


def _transform_class(kind: Any, scope: str | None) -> Any:
    if not isinstance(kind, str):
        return kind
    return TRANSFORMS.get(kind if "." in kind or scope is None else f"{scope}.{kind}")
