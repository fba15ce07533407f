"""Our safetensors files: published weights, which borrow a frozen backbone from timm's hub, and whole model files.

The file's metadata has one entry, `mmdet_gbd`, whose JSON holds `format` (1), `classes`, and `borrowed`: null, or the
timm model's `name`, the `keys` taken from its file, the `prefix` that they get, and a `digest` of their values. Its own
`digest`, where there is one, is that of the stored tensors in the order of their names.

Format 2 adds any of: `fitted`, the numbers that `fit_to_data` chose; `architecture`, with which the file needs no
config; `score_thr`, the threshold that detection takes by default; and `val_score`, for which training chose the file.
Only a file that has one of them is of that format, so that earlier releases refuse it, and go on reading the others.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import xxhash
from torch import Tensor

from mmdet_gbd.datasets.fitted import FITTED, Fitted
from mmdet_gbd.errors import GBDError
from mmdet_gbd.models.backbones.timm_files import backbone_file
from mmdet_gbd.outputs import write_output

ARCHITECTURE, SCORE_THR, VAL_SCORE = "architecture", "score_thr", "val_score"

_PLAIN_FORMAT, _EXTENDED_FORMAT = 1, 2
_ENTRY = "mmdet_gbd"


def _digest(weights: Mapping[str, Tensor], keys: Sequence[str]) -> str:
    digest = xxhash.xxh3_128()
    for key in keys:
        digest.update(weights[key].detach().double().numpy().tobytes())
    return digest.hexdigest()


def _borrow(borrowed: Mapping[str, Any]) -> dict[str, Tensor]:
    path, keys = backbone_file(borrowed["name"]), borrowed["keys"]
    weights = safetensors.torch.load_file(path)
    if not weights.keys() >= set(keys) or _digest(weights, keys) != borrowed["digest"]:
        raise GBDError(f"{path}: damaged, or not the {borrowed['name']} that the detector was trained on.")
    return {borrowed["prefix"] + key: weights[key] for key in keys}


def read_safetensors(path: Path) -> dict[str, Any]:
    """A published file as a whole checkpoint, and any other as a bare state dict."""
    with safetensors.safe_open(path, "pt") as file:
        entry = (file.metadata() or {}).get(_ENTRY)
    weights = safetensors.torch.load_file(path)
    if entry is None:
        return weights
    about = json.loads(entry)
    if about["format"] not in (_PLAIN_FORMAT, _EXTENDED_FORMAT):
        raise GBDError(f"{path}: its format is {about['format']}, and this version reads 1 and 2. Upgrade mmdet-gbd.")
    if "digest" in about and about["digest"] != _digest(weights, sorted(weights)):
        raise ValueError("the weights do not match their digest")
    weights = {key: value.float() if value.dtype == torch.float16 else value for key, value in weights.items()}
    meta: dict[str, Any] = {"dataset_meta": {"classes": tuple(about["classes"])}}
    if about["format"] == _EXTENDED_FORMAT:
        meta |= _extras(about, path)
    weights |= _borrow(about["borrowed"]) if about["borrowed"] else {}
    return {"meta": meta, "state_dict": weights}


def _extras(about: Mapping[str, Any], path: Path) -> dict[str, Any]:
    extras = {key: about[key] for key in (ARCHITECTURE, SCORE_THR, VAL_SCORE) if key in about}
    if FITTED in about or not extras:
        extras[FITTED] = Fitted.parse(about.get(FITTED), str(path))._asdict()
    if not all(0 <= extras.get(key, 0) <= 1 for key in (SCORE_THR, VAL_SCORE)):
        raise ValueError("a score is out of range")
    if ARCHITECTURE in extras and about["borrowed"]:
        raise ValueError("a file with an architecture holds all its weights")
    return extras


def _what_to_borrow(weights: Mapping[str, Tensor], name: str) -> dict[str, Any] | None:
    """The backbone's tensors that are still those of the timm model `name`."""
    public = safetensors.torch.load_file(backbone_file(name))
    for prefix in ("backbone.model.", "backbone.model.model."):  # timm wraps its transformers once more.
        if keys := [
            key for key in sorted(public) if torch.equal(public[key], weights.get(prefix + key, torch.empty(0)))
        ]:
            return {"name": name, "prefix": prefix, "keys": keys, "digest": _digest(public, keys)}
    return None


def _in_float16(value: Tensor) -> Tensor:
    """Matrices and filters, which are nearly all of the size, in float16 where they fit its range."""
    return value.half() if value.is_floating_point() and value.dim() > 1 and value.half().isfinite().all() else value


def to_bytes(
    weights: Mapping[str, Tensor], classes: Sequence[str], borrowed: Mapping[str, Any] | None = None, **extras: Any
) -> bytes:
    """A file with `weights` as they are. `extras` are format 2's entries, of which those that are None are left out."""
    own = {key: value.detach().cpu().contiguous() for key, value in weights.items()}
    given = {key: value._asdict() if key == FITTED else value for key, value in extras.items() if value is not None}
    about = {
        "format": _EXTENDED_FORMAT if given else _PLAIN_FORMAT,
        "classes": list(classes),
        "borrowed": borrowed,
        "digest": _digest(own, sorted(own)),
    }
    return safetensors.torch.save(own, {_ENTRY: json.dumps(about | given)})


def write_published(
    weights: Mapping[str, Tensor], classes: Sequence[str], backbone: str | None, out: Path, **extras: Any
) -> None:
    """Write `weights` in half precision, leaving out those that equal the timm model `backbone`'s."""
    borrowed = _what_to_borrow(weights, backbone) if backbone else None
    omitted = {borrowed["prefix"] + key for key in borrowed["keys"]} if borrowed else set()
    own = {key: _in_float16(value) for key, value in weights.items() if key not in omitted}
    with write_output(out) as scratch:
        scratch.write_bytes(to_bytes(own, classes, borrowed, **extras))
