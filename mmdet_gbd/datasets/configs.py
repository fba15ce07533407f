"""Finding the datasets in a config."""

from collections.abc import Iterator, Mapping

from mmengine.config import ConfigDict

SPLITS = ("train", "val", "test")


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
