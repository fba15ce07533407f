"""Whether a checkpoint was made for a model and its classes."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from mmdet_gbd.checkpoints.reading import require_dictionary
from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.roi_heads.drop_in import GBDBranch
from mmdet_gbd.models.state_dicts import mismatches, weights_of


def verify_classes(name: str, theirs: Sequence[str] | None, classes: Sequence[str]) -> None:
    if theirs and classes and list(theirs) != list(classes):
        raise GBDError(
            f"{name}: made for other classes. It has {_listed(theirs)}, and the data has {_listed(classes)}. "
            "Use the config and the --data folder that it was trained with."
        )


def verify_checkpoint(checkpoint: Mapping[str, Any], name: str, model: nn.Module, classes: Sequence[str]) -> None:
    """Refuse a checkpoint that was made for other classes, or that would leave any of the model's weights random."""
    require_dictionary(checkpoint, name)
    verify_classes(name, ((checkpoint.get("meta") or {}).get("dataset_meta") or {}).get("classes"), classes)
    weights = weights_of(checkpoint)
    # A stock checkpoint may lack all of a drop-in's branches: an untrained branch leaves the predictions as they are.
    branches = tuple(f"{path}." for path, module in model.named_modules() if isinstance(module, GBDBranch))
    absent = () if any(key.startswith(branches) for key in weights) else branches
    wanted = {key: value for key, value in model.state_dict().items() if not key.startswith(absent)}
    if problems := mismatches(wanted, weights):
        raise GBDError(f"{name}: does not fit the config's model: {problems}.")


def _listed(classes: Sequence[str]) -> str:
    return f"{len(classes)} ({', '.join(classes[:6])}{', ...' if len(classes) > 6 else ''})"
