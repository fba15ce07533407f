"""The weights of timm's models, from Hugging Face or from a file that the user placed."""

import re
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import safetensors

from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import DiskFullError, cache_dir, naming_full_disk, sha256

_HUB_FILE = "model.safetensors"


class _Pin(NamedTuple):
    revision: str
    sha256: str


_PINS = {
    "vit_small_patch14_dinov2.lvd142m": _Pin(
        "4610ca143709d58a633b6397a74412c2c3842454", "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081"
    ),
    "resnet18.a1_in1k": _Pin(
        "491b427b45c94c7fb0e78b5474cc919aff584bbf", "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
    ),
    "resnet18.tv_in1k": _Pin(
        "bbd144b3e5565108aad885f145491d11bc6ce807", "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81"
    ),
    "resnet50.tv_in1k": _Pin(
        "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa", "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888"
    ),
}


def placed_backbone(name: str) -> Path:
    """Where a user without a network puts a timm model's file."""
    return cache_dir("backbones") / f"{quote(name, safe='')}.safetensors"


def backbone_file(name: str) -> Path:
    """A timm model's file. The network is used only if it is neither placed by hand nor whole in the hub's cache."""
    import huggingface_hub.constants

    url = huggingface_hub.hf_hub_url(**_address(name))
    if (placed := placed_backbone(name)).is_file():
        if not _is_whole(placed, name):
            raise GBDError(f"{placed}: damaged, or not the backbone {name}. Delete it, or replace it with {url}")
        return placed
    if (cached := _cached(name)) and _is_whole(cached, name):
        return cached
    by_hand = f"On a machine with a network, download {url} and save it here as {placed}"
    try:
        with naming_full_disk(cached or huggingface_hub.constants.HF_HUB_CACHE):
            path = Path(huggingface_hub.hf_hub_download(**_address(name), force_download=True))
    except DiskFullError:
        raise
    except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
        lead = f"{cached}: damaged, and it" if cached else f"The backbone {name}"
        raise GBDError(f"{lead} could not be downloaded ({type(error).__name__}). {by_hand}") from error
    if not _is_whole(path, name):
        raise GBDError(f"{path}: the download arrived damaged. {by_hand}")
    return path


def timm_overlay(name: str) -> dict[str, Any] | None:
    """The `pretrained_cfg_overlay` with which timm loads `backbone_file`.

    The first download of a model that is not pinned is left to timm, which knows the other places that weights are in.
    """
    import timm

    if not placed_backbone(name).is_file():
        # The repository's name includes timm's default tag, where `name` has none.
        repository = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None) or ""
        name = repository.removeprefix("timm/")
        if name == repository or not (name in _PINS or _cached(name)):
            return None
    return {"file": str(backbone_file(name)), "custom_load": False}


def _address(name: str) -> dict[str, Any]:
    return {
        "repo_id": f"timm/{name}",
        "filename": _HUB_FILE,
        "revision": _PINS[name].revision if name in _PINS else None,
    }


def _cached(name: str) -> Path | None:
    import huggingface_hub

    found = huggingface_hub.try_to_load_from_cache(**_address(name))
    return Path(found) if isinstance(found, str) else None


def _is_whole(path: Path, name: str) -> bool:
    # Where it can make links, the hub's cache links to a file that is named by its SHA-256.
    expected = _PINS[name].sha256 if name in _PINS else path.resolve().name
    if re.fullmatch("[0-9a-f]{64}", expected):
        return sha256(path) == expected
    try:
        with safetensors.safe_open(path, "pt"):
            return True
    except safetensors.SafetensorError:
        return False
