"""Giving our proposals to pipelines that were written for MMDetection's proposal files."""

import copy
from collections.abc import Sequence

from mmengine.config import Config

from mmdet_gbd.datasets.configs import SPLITS, dataset_class, find_steps, leaf_datasets, type_name


def supply_missing_proposals(cfg: Config) -> None:
    """Where `LoadProposals` would find nothing to load, as after `--data`, use `AddProposals` instead, in place."""
    for split in SPLITS:
        for dataset in leaf_datasets(cfg, split):
            if _lacks_proposals(dataset):
                dataset["pipeline"] = _converted(dataset["pipeline"])
                if split == "test" and any(find_steps(cfg.get("tta_pipeline"), "LoadProposals")):
                    cfg.tta_pipeline = _converted(cfg.tta_pipeline)


def _lacks_proposals(dataset: dict) -> bool:
    if dataset.get("proposal_file") or not any(find_steps(dataset.get("pipeline"), "LoadProposals")):
        return False
    # Anyone else's dataset may put proposals in its records.
    return dataset_class(dataset).__module__.partition(".")[0] in ("mmdet", "mmdet_gbd")


def _converted(pipeline: Sequence[dict]) -> list[dict]:
    limit = next(find_steps(pipeline, "LoadProposals")).get("num_max_proposals")
    add = {"type": "AddProposals", "max_proposals": limit}
    steps: list[dict] = []
    for step in copy.deepcopy(pipeline):
        if type_name(step) == "ProposalBroadcaster":
            steps += step["transforms"]
        elif type_name(step) != "LoadProposals":
            steps.append(step)
    for nested in find_steps(steps, "ProposalBroadcaster"):
        nested["type"] = "Compose"
    *earlier, last = steps
    if type_name(last) == "TestTimeAug":
        *choices, pack = last["transforms"]
        return [*earlier, {**last, "transforms": [*choices, [add], pack]}]
    return [*earlier, add, last]
