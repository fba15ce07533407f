"""Fine-tuning on other classes: each class keeps the rows that the starting model has for its name."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from mmdet.models import RPNHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor, nn

from mmdet_gbd.checkpoints.reading import require_dictionary
from mmdet_gbd.datasets.base import class_names
from mmdet_gbd.datasets.records import clean_name
from mmdet_gbd.datasets.report import abridged
from mmdet_gbd.engine.ranks import bare_model

_PER_CLASS = ("fc_reg", "conv_logits", "fc_logits", "fc_mask_iou")  # unless their head is class-agnostic


class _Layout(NamedTuple):
    """A layer's outputs are `anchors` groups, each with `width` rows a class and then `extra`, such as background."""

    anchors: int = 1
    width: int = 1
    extra: int = 0


def match_classes(theirs: Sequence[str], ours: Sequence[str]) -> dict[int, int]:
    """From our labels to theirs. Case and the marks between words count only where they tell two of theirs apart."""

    def folded(name: str) -> str:
        return re.sub(r"[ _-]", "", clean_name(name).casefold())

    matches: dict[int, int] = {}
    for spelling in (folded, clean_name):
        labels: dict[str, list[int]] = {}
        for label, name in enumerate(theirs):
            labels.setdefault(spelling(name), []).append(label)
        found = (labels.get(spelling(name), []) for name in ours)
        matches |= {label: sources[0] for label, sources in enumerate(found) if len(sources) == 1}
    return matches


def _class_layers(model: nn.Module, count: int) -> Iterator[tuple[str, nn.Module, _Layout]]:
    for path, head in model.named_modules():
        if getattr(head, "num_classes", None) != count or isinstance(head, RPNHead):
            continue
        agnostic = getattr(head, "reg_class_agnostic", False) or getattr(head, "class_agnostic", False)
        dense = isinstance(head, BaseDenseHead)
        for name, layer in head.named_children():
            if not isinstance(weight := getattr(layer, "weight", None), Tensor):
                continue
            if dense and name.endswith("_cls") and len(weight) % (outputs := head.cls_out_channels) == 0:
                yield f"{path}.{name}", layer, _Layout(anchors=len(weight) // outputs, extra=outputs - count)
            elif not dense and name == "fc_cls":
                yield f"{path}.{name}", layer, _Layout(extra=len(weight) - count)
            elif not dense and name in _PER_CLASS and not agnostic:
                yield f"{path}.{name}", layer, _Layout(width=len(weight) // count)


def _carry_rows(given: Tensor, fresh: Tensor, layout: _Layout, count: int, matches: Mapping[int, int]) -> Tensor | None:
    """`fresh` with the rows that `given`, of `count` classes, has for `matches`. None if it is of another kind."""
    anchors, width, extra = layout
    if given.shape != (anchors * (count * width + extra), *fresh.shape[1:]):
        return None
    result = fresh.detach().to(given, copy=True)
    if matches:  # The background's row means something only beside a class that it was trained against.
        rows = {ours * width + k: theirs * width + k for ours, theirs in matches.items() for k in range(width)}
        rows |= {k: k for k in range(-extra, 0)}
        result.unflatten(0, (anchors, -1))[:, list(rows)] = given.unflatten(0, (anchors, -1))[:, list(rows.values())]
    return result


class ClassRowsHook(Hook):
    """Fits the class layers of the checkpoint in `load_from` to the data's `classes`, and says what it carried over."""

    priority = "HIGH"  # The moving average's hook loads the checkpoint too.

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = tuple(classes)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        require_dictionary(checkpoint, runner.cfg.load_from)
        if line := fit_to_classes(checkpoint, bare_model(runner), self.classes):
            runner.logger.info(f"{runner.cfg.load_from}: {line}")


def fit_to_classes(checkpoint: dict[str, Any], model: nn.Module, classes: tuple[str, ...]) -> str | None:
    """Change the checkpoint in place, and say how, unless it was made for just these classes."""
    meta = checkpoint.get("meta") or {}
    theirs = class_names(meta.get("dataset_meta") or {"classes": meta.get("CLASSES")})  # MMDetection 2's key
    if theirs == classes or not classes:
        return None
    matches = match_classes(theirs, classes) if theirs else {label: label for label in range(len(classes))}
    weights, fitted = checkpoint.get("state_dict", checkpoint), []
    for path, layer, layout in _class_layers(model, len(classes)):
        for name, fresh in layer.named_parameters(prefix=path, recurse=False):
            for key in {name, f"module.{name}"} & weights.keys():
                carried = _carry_rows(weights[key], fresh, layout, len(theirs or classes), matches)
                weights[key] = fresh.detach().clone() if carried is None else carried
                fitted.append(carried is not None)
    if not fitted:
        return None
    if not theirs:
        return f"it names no classes, so {'its rows are taken in their order' if any(fitted) else 'all start afresh'}."
    kept = [name for label, name in enumerate(classes) if label in matches and any(fitted)]
    groups = {"carried over by name": kept, "started afresh": [name for name in classes if name not in kept]}
    parts = [f"{len(names)} {what} {abridged(names)}" for what, names in groups.items() if names]
    return f"of {len(classes)} classes, {' and '.join(parts)}."
