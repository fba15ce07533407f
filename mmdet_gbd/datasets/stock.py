"""Making other people's dataset classes read a `proposal_file` as ours do, in one config and not for everyone."""

import functools
from typing import Any

from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS
from mmengine.config import Config

from mmdet_gbd.datasets.configs import SAFE_PROPOSAL_FILE, SPLITS, dataset_class, leaf_datasets, type_name
from mmdet_gbd.datasets.proposal_file import load_proposal_file


@DATASETS.register_module(SAFE_PROPOSAL_FILE)
def build_with_safe_proposal_file(dataset_type: str | type, **kwargs: Any) -> BaseDetDataset:
    """A dataset of `dataset_type`, with its usual arguments, that runs no code in its `proposal_file`."""
    kind: Any = dataset_class({"type": dataset_type})
    # The constructor already reads the file. A subclass made here could not be pickled for spawned workers.
    dataset = kind.__new__(kind)
    dataset.load_proposals = functools.partial(load_proposal_file, dataset)
    dataset.__init__(**kwargs)
    return dataset


def read_proposal_files_safely(cfg: Config) -> None:
    """Change, in place, the `type` of every dataset that would hand its `proposal_file` to `pickle.load`."""
    for split in SPLITS:
        for dataset in leaf_datasets(cfg, split):
            if not dataset.get("proposal_file") or type_name(dataset) == SAFE_PROPOSAL_FILE:
                continue
            if getattr(dataset_class(dataset), "load_proposals", None) is BaseDetDataset.load_proposals:
                dataset.update(type=SAFE_PROPOSAL_FILE, dataset_type=dataset["type"])
