"""Finding the datasets, and the steps of their pipelines, in a config."""

from collections.abc import Iterator, Mapping
from typing import Any

from mmdet.registry import DATASETS
from mmengine.config import Config, ConfigDict

from mmdet_gbd.datasets.base import class_names
from mmdet_gbd.errors import GBDError

SPLITS = ("train", "val", "test")
SAFE_PROPOSAL_FILE = "SafeProposalFile"  # a dataset `type` whose real class is named by `dataset_type`
_OTHER_CLASSES = ("backbone", "neck", "rpn_head", "semantic_head")  # Their `num_classes` is not the dataset's.


def leaf_datasets(cfg: Mapping, split: str) -> Iterator[ConfigDict]:
    """The configs, not copies, of a split's datasets, inside any wrappers. A split that is unset has none."""
    loader = cfg.get(f"{split}_dataloader")
    pending = [loader["dataset"]] if loader else []
    while pending:
        dataset = pending.pop(0)
        if "datasets" in dataset:
            pending[:0] = dataset["datasets"]
        elif "dataset" in dataset:
            pending.insert(0, dataset["dataset"])
        else:
            yield dataset


def type_name(config: Mapping) -> str:
    """The bare name of a component's `type`, which may be a class or carry a scope."""
    return str(getattr(config.get("type"), "__name__", config.get("type"))).rpartition(".")[2]


def metrics_of(cfg: Mapping, split: str) -> list[ConfigDict]:
    """The configs of a split's metrics."""
    evaluator = cfg.get(f"{split}_evaluator") or []
    return list(evaluator) if isinstance(evaluator, list | tuple) else [evaluator]


def dataset_class(dataset: Mapping) -> type:
    """The class that a dataset's config names."""
    kind = dataset.get("dataset_type" if type_name(dataset) == SAFE_PROPOSAL_FILE else "type")
    found = DATASETS.get(kind) if isinstance(kind, str) else kind
    if found is None:
        raise GBDError(f"The dataset type {kind!r} is not registered. Check its spelling and `custom_imports`.")
    return found


def dataset_classes(dataset: Mapping) -> tuple[str, ...]:
    """The class names of one dataset's config: those in its `metainfo`, or else its type's own."""
    load = getattr(dataset_class(dataset), "_load_metainfo", None)
    return class_names(load(dataset.get("metainfo"))) if load else ()


def config_classes(cfg: Mapping, split: str) -> tuple[str, ...]:
    """A split's class names in the order of their labels, read from the config alone. Empty if it does not say."""
    return next(map(dataset_classes, leaf_datasets(cfg, split)), ())


def class_counts(node: object, path: str = "model") -> Iterator[tuple[str, dict]]:
    """Every part of a model's config whose `num_classes` counts the dataset's classes, with its dotted key."""
    if isinstance(node, dict) and "num_classes" in node:
        yield path, node
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list | tuple) else ()
    for key, child in children:
        if key not in _OTHER_CLASSES:
            yield from class_counts(child, f"{path}.{key}")


def find_steps(node: Any, name: str = "AddProposals") -> Iterator[dict]:
    """The configs, not copies, of every transform of one type at any depth under `node`."""
    if isinstance(node, Config | Mapping):
        kind = node.get("type")
        if getattr(kind, "__name__", str(kind)).rpartition(".")[2] == name:
            yield node  # type: ignore[misc]
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from find_steps(child, name)


def read_masks_if_scored(cfg: Mapping) -> None:
    """Have VOC datasets open their PNG masks, in place, only where the run has a use for them."""
    scored = any(metric.get("partial_masks") for split in ("val", "test") for metric in metrics_of(cfg, split))
    for dataset in (leaf for split in SPLITS for leaf in leaf_datasets(cfg, split)):
        if type_name(dataset) == "GBDVOCDataset" and (scored or "with_masks" in dataset):
            dataset["with_masks"] = scored
