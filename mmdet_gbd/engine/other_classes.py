"""Testing a model on data that has only some of its classes, or has them in another order."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from mmengine.config import ConfigDict

from mmdet_gbd.datasets.configs import class_counts
from mmdet_gbd.datasets.report import abridged
from mmdet_gbd.engine.class_rows import match_classes


class Relabelling:
    """A forward hook that gives detections the labels of the data's classes `ours`, by name, and drops the others.

    Args:
        theirs: the model's classes.
    """

    def __init__(self, theirs: Sequence[str], ours: Sequence[str]) -> None:
        self.theirs, self.ours = tuple(theirs), tuple(ours)
        self._matches = match_classes(theirs, ours)

    @property
    def applies(self) -> bool:
        return self.theirs != self.ours and bool(self._matches)

    def __str__(self) -> str:
        known = [self.ours[label] for label in sorted(self._matches)]
        line = f"The model knows {len(known)} of the data's {len(self.ours)} classes {abridged(known)}."
        unknown = [name for name in self.ours if name not in known]
        return f"{line} The others {abridged(unknown)} score 0, and count in the mean." if unknown else line

    def model_config(self, model: ConfigDict) -> ConfigDict:
        """A copy with room for the model's own classes."""
        model = copy.deepcopy(model)
        for _, head in class_counts(model):
            head["num_classes"] = len(self.theirs)
        return model

    def __call__(self, model: Any, inputs: Any, samples: Any) -> None:
        for sample in samples:
            found = sample.pred_instances
            pairs = [(found.labels == source).nonzero()[:, 0] for source in self._matches.values()]
            labels = [torch.full_like(rows, label) for label, rows in zip(self._matches, pairs, strict=True)]
            rows, order = torch.cat(pairs).sort()
            sample.pred_instances = found[rows]
            sample.pred_instances.labels = torch.cat(labels)[order]
