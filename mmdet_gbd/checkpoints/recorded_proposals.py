"""The `proposals` entry that a checkpoint was trained with, which serves a config that has none."""

import ast
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from mmdet_gbd.datasets.configs import find_steps
from mmdet_gbd.errors import GBDError


def propose_as_in_training(cfg: Config, meta: Mapping[str, Any], name: str) -> None:
    """Copy the entry from a checkpoint's `meta` to a `cfg` that needs proposals and does not say how to make them."""
    step = next(find_steps(cfg.get("test_dataloader")), None)
    if step is None or step.get("source") or cfg.get("proposals"):
        return
    entry = meta["proposals"] if "proposals" in meta else migrate_dumped_config(str(meta.get("cfg", "")))
    if not entry:
        return
    if not isinstance(entry, Mapping):
        raise GBDError(f"{name}: expected a dictionary in meta['proposals'], found a {type(entry).__name__}.")
    method, config, checkpoint = map(entry.get, ("method", "config", "checkpoint"))
    if method == "rpn" or (not method and (config or checkpoint)):  # A config is code, so only the user may name one.
        raise GBDError(
            f"{name}: trained on the proposals of an RPN, and the config names none. Add: --cfg-options "
            f"proposals.config={config} proposals.checkpoint={checkpoint}"
        )
    # Beside a method, the store only saved time, and may not be on this machine.
    cfg.proposals = {**entry, "store": None} if method else dict(entry)
    for step in find_steps(cfg):
        step["source"] = {**(step.get("source") or {}), **cfg.proposals}


def migrate_dumped_config(text: str) -> dict[str, Any]:
    """Release 0.2.0 recorded the entry only inside the text of its config. Read it there, without running any of it."""
    try:
        for statement in ast.parse(text).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id="proposals")], value=ast.Call(keywords=keywords)):
                    return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
    except (SyntaxError, ValueError):
        pass  # MMEngine does not promise that a dump is valid Python.
    return {}
