"""What an exported detector says about itself: one JSON record in the ONNX file's metadata. It needs no PyTorch."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from mmdet_gbd.errors import GBDError
from mmdet_gbd.tiling import MAX_TILE, is_tile_size

KEY = "mmdet_gbd"
FORMAT = 1


@dataclass(frozen=True)
class Description:
    """What a program needs around the graph.

    Attributes:
        classes: the names that `labels` index.
        score_thr: the lowest score worth showing, if the model was given one. The graph's own threshold is far lower.
        tile: the side of the tiles that a larger picture is to be cut into, or 0. The graph does not do that.
        input_size: the long and the short side that the graph resizes a picture to fit, if it resizes.
    """

    classes: tuple[str, ...]
    score_thr: float | None = None
    tile: int = 0
    input_size: tuple[int, int] | None = None

    def to_metadata(self) -> dict[str, str]:
        """The entry for the file's `metadata_props`, as `onnx.helper.set_model_props` takes it."""
        return {KEY: json.dumps({"format": FORMAT, **asdict(self)})}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], origin: str) -> "Description":
        """From the metadata of the file `origin`, which may hold anything. Unknown keys are ignored."""
        if KEY not in metadata:
            raise GBDError(f"{origin}: not a detector that `mmdet-gbd export` wrote: its metadata has no `{KEY}`.")
        damaged = f"{origin}: its `{KEY}` metadata is damaged"
        try:
            record = json.loads(metadata[KEY])
        except (ValueError, RecursionError) as error:
            raise GBDError(f"{damaged}: it is not JSON.") from error
        if not isinstance(record, dict) or type(record.get("format")) is not int or record["format"] < 1:
            raise GBDError(f"{damaged}: it has no format number.")
        if record["format"] > FORMAT:
            raise GBDError(f"{origin}: it has format {record['format']}, which needs a later mmdet-gbd.")
        for field in fields(cls):
            expected, is_valid = _RULES[field.name]
            if field.name not in record or not is_valid(record[field.name]):
                found = f"{record[field.name]!r:.60}" if field.name in record else "nothing"
                raise GBDError(f"{damaged}: expected {expected} as `{field.name}`, got {found}.")
        size = record["input_size"]
        return cls(tuple(record["classes"]), record["score_thr"], record["tile"], size and (max(size), min(size)))


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 0 and all(isinstance(name, str) for name in value)


def _is_threshold(value: Any) -> bool:
    return value is None or (type(value) in (int, float) and 0 <= value <= 1)


def _is_size(value: Any) -> bool:
    if not isinstance(value, list):
        return value is None
    return len(value) == 2 and all(type(side) is int and 1 <= side <= MAX_TILE for side in value)


_RULES = {
    "classes": ("a list of names", _are_names),
    "score_thr": ("null or a number from 0 to 1", _is_threshold),
    "tile": ("0 or a tile's side", is_tile_size),
    "input_size": ("null or two sides", _is_size),
}
