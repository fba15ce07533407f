"""Saying which setting is to blame when the parts of a detector do not fit together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from mmengine.config import Config
from torch import Tensor

from mmdet_gbd.errors import GBDError

_SIDE = 448  # Strides of 14, 16, 32 and 64 all divide it.


@contextmanager
def explaining_channels(model: Any, cfg: Config) -> Iterator[None]:
    """If the block fails, look for a part that cannot take the maps it is given. Otherwise it does nothing."""
    try:
        yield
    except (RuntimeError, AssertionError, ValueError, IndexError) as error:
        misfit = None
        with suppress(Exception), torch.no_grad():  # If the search fails too, the original error stands.
            misfit = _first_misfit(model.eval(), cfg.model)
        if misfit is None:
            raise
        raise GBDError(f"{cfg.filename}: {misfit}. Make them agree.") from error


def _first_misfit(model: Any, settings: Any) -> str | None:
    source, maps = "backbone", model.backbone(next(model.parameters()).new_zeros(1, 3, _SIDE, _SIDE))
    for name in ("neck", "rpn_head", "bbox_head"):
        if (part := getattr(model, name, None)) is None:
            continue
        try:
            output = part(maps)
        except Exception:
            return _difference(source, maps, f"{name}.in_channels", settings[name]["in_channels"])
        if name == "neck":
            source, maps = name, output
    extractor = settings["roi_head"]["bbox_roi_extractor"]
    key = "in_channels" if extractor.get("in_channels") else "out_channels"
    pooled = maps[: len(extractor["featmap_strides"])]
    return _difference(source, pooled, f"roi_head.bbox_roi_extractor.{key}", extractor[key])


def _difference(source: str, maps: Sequence[Tensor], key: str, wanted: int | Sequence[int]) -> str | None:
    given = [level.shape[1] for level in maps]
    if given == ([wanted] * len(given) if isinstance(wanted, int) else list(wanted)):
        return None
    return f"model.{key} is {wanted}, but the {source} gives maps of {given} channels"
