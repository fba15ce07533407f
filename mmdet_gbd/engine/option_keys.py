"""Catching a misspelt or misplaced key among a config's overrides, which MMEngine would add and nothing would read.

An override may also add a key that the config does not spell out, so a new key is refused only if it looks like a
slip for a known one. The known keys are those in the config, a component's arguments, and the plain settings below.
"""

import difflib
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import mmdet.registry
from mmengine.config import Config
from mmengine.registry import Registry
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop, Runner, TestLoop, ValLoop
from torch.utils.data import DataLoader

from mmdet_gbd.errors import GBDError

_Path = tuple[str, ...]

# Entries that need no `type`, and the classes that take their keys as arguments
_ARGUMENTS_OF: dict[str, tuple[type, ...]] = {
    "": (Runner,),
    "train_cfg": (EpochBasedTrainLoop, IterBasedTrainLoop),
    "val_cfg": (ValLoop,),
    "test_cfg": (TestLoop,),
    **dict.fromkeys(("train_dataloader", "val_dataloader", "test_dataloader"), (DataLoader,)),
}
_PROPOSING = "nms nms_pre max_per_img min_bbox_size"
# Keys that are nobody's arguments, by the end of their entry's dotted key. A new top-level setting must be listed.
_SETTINGS = {
    "": "proposals device tta tta_model tta_pipeline min_epoch_images custom_imports runner_type model_wrapper_cfg "
    "sync_bn find_unused_parameters detect_anomalous_params compile activation_checkpointing efficient_conv_bn_eval "
    "gpu_ids fit_to_data",
    "fit_to_data": "min_object max_zoom tile",
    "train_cfg": "by_epoch",
    "train_dataloader": "num_batch_per_epoch",
    "optim_wrapper": "constructor paramwise_cfg clip_grad accumulative_counts",
    "paramwise_cfg": "custom_keys bias_lr_mult bias_decay_mult norm_decay_mult dwconv_decay_mult flat_decay_mult "
    "dcn_offset_lr_mult bypass_duplicate",
    "auto_scale_lr": "enable base_batch_size",
    "randomness": "seed diff_rank_seed deterministic",
    "env_cfg": "cudnn_benchmark mp_cfg dist_cfg resource_limit",
    "default_hooks": "runtime_info timer sampler_seed logger param_scheduler checkpoint visualization feature_cache",
    "filter_cfg": "filter_empty_gt min_size bbox_min_size",
    "metainfo": "classes palette",
    "test_cfg.rpn": _PROPOSING,
    "train_cfg.rpn_proposal": _PROPOSING,
    "test_cfg.rcnn": "score_thr nms max_per_img mask_thr_binary screen_thr objectness_power vote_iou",
    "nms": "iou_threshold score_threshold max_num class_agnostic split_thr min_score",
}
# In these entries, an unknown key that one of their children has is taken to be misplaced.
_GROUPS = ("", "model", "model.train_cfg", "model.test_cfg", "train_cfg", "test_cfg", "optim_wrapper", "default_hooks")
_ANYWHERE = {"type", "_delete_", "_scope_"}


def check_option_keys(cfg: Config, options: Mapping[str, Any]) -> None:
    """Refuse the first of the dotted keys in `options` that cannot be what was meant, before they are merged."""
    for key in options:
        node: Any = cfg
        parts = tuple(key.split("."))
        for depth, part in enumerate(parts):
            path, above = parts[:depth], ".".join(parts[:depth])
            if options.get(f"{above}._delete_"):
                node = {}
            if isinstance(node, list):
                if not part.isdecimal() or int(part) >= len(node):
                    raise GBDError(f"--cfg-options {key}: {above} is a list of {len(node)}, so it takes an index.")
                node = node[int(part)]
            elif not isinstance(node, Mapping | Config):
                hint = f" To replace it, add {above}._delete_=True." if node is None else ""
                raise GBDError(f"--cfg-options {key}: {above} is {node!r:.60}, which has no keys.{hint}")
            elif part in node:
                node = node[part]
            else:
                node = {**node, "type": options.get(f"{above}.type", node.get("type"))}
                if part not in _known_keys(node, path) | _ANYWHERE:
                    _check_new_key(cfg, node, parts, depth)
                node = {}


def _check_new_key(cfg: Config, node: Mapping[str, Any], parts: _Path, depth: int) -> None:
    path, name, rest = parts[:depth], parts[depth], parts[depth + 1 :]
    meant = [(*path, known) for known in _near(name, _known_keys(node, path))]
    if not meant and ".".join(path) in _GROUPS:
        start = ("model", *path) if path in (("train_cfg",), ("test_cfg",)) else path
        found = [one for one in _all_paths(dict(cfg), ()) if one[: len(start)] == start and one[-1] == name]
        meant = [one for one in found if len(one) == min(map(len, found))]
    problem = f"--cfg-options {'.'.join(parts)}: {'.'.join(path) or cfg.filename or 'the config'} has no key {name!r}."
    if meant:
        raise GBDError(f"{problem} Did you mean {' or '.join('.'.join(one + rest) for one in meant[:3])}?")
    if not path and not _has_own_code(cfg):
        raise GBDError(f"{problem} If your own code reads it, give it a value in the config first.")


def _near(name: str, known: set[str]) -> list[str]:
    """The known key with nearly this spelling, or with its last word longer or shorter. Numbers may differ."""
    others = [key for key in sorted(known) if key.rstrip("0123456789") != name.rstrip("0123456789")]
    lead, _, word = name.rpartition("_")
    endings = {key: key.rpartition("_")[2] for key in others if lead and key.rpartition("_")[0] == lead}
    abridged = [key for key, ending in endings.items() if ending.startswith(word) or word.startswith(ending)]
    similar = 0.75 if len(name) <= 4 else 0.8  # Low enough for one wrong letter
    return difflib.get_close_matches(name.lower(), others, 1, similar) or abridged[:1]


def _known_keys(node: Mapping[str, Any], path: _Path) -> set[str]:
    dotted = ".".join(path)
    names = {str(key) for key in node} - _ANYWHERE
    for ending, settings in _SETTINGS.items():
        if dotted == ending or (ending not in _ARGUMENTS_OF and dotted.endswith(f".{ending}")):
            names.update(settings.split())
    for kind in _components(node) or _ARGUMENTS_OF.get(dotted, ()):
        names.update(_arguments(kind))
    return names


def _all_paths(node: Any, path: _Path) -> Iterator[_Path]:
    children = node.items() if isinstance(node, Mapping) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        if isinstance(child, Mapping):
            yield from ((*path, str(key), name) for name in _known_keys(child, (*path, str(key))))
        yield from _all_paths(child, (*path, str(key)))


def _components(node: Mapping[str, Any]) -> list[type]:
    """The classes that an entry's `type` can stand for. The config does not say which registry is meant."""
    kind = node.get("type")
    registries = [one for one in vars(mmdet.registry).values() if isinstance(one, Registry)]
    tables = [one.module_dict for registry in registries for one in (registry, registry.root)]
    found = [table.get(kind.rpartition(".")[2]) for table in tables] if isinstance(kind, str) else [kind]
    return [one for one in dict.fromkeys(found) if inspect.isclass(one)]


def _arguments(kind: type) -> Iterator[str]:
    """The names that a class takes, and that its bases do as far as it passes them on."""
    for owner in kind.__mro__:
        if inspect.isfunction(constructor := vars(owner).get("__init__")):
            spec = inspect.getfullargspec(inspect.unwrap(constructor))
            yield from spec.args[1:] + spec.kwonlyargs
            if not spec.varkw:
                return


def _has_own_code(cfg: Config) -> bool:
    imports = (cfg.get("custom_imports") or {}).get("imports") or []
    return any(not name.startswith("mmdet_gbd") for name in ([imports] if isinstance(imports, str) else imports))
