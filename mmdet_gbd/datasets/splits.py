"""Choosing train, val and test from what a folder has, so that no scored picture is trained on."""

import os
from collections.abc import Callable, Mapping, Sequence

from mmdet_gbd.datasets.check import read_dataset
from mmdet_gbd.datasets.copies import Shot, shot_of, trained_on
from mmdet_gbd.datasets.inventory import inspect_pictures
from mmdet_gbd.datasets.report import abridged
from mmdet_gbd.datasets.tree import UNSPLIT, Source
from mmdet_gbd.errors import GBDError

Log = Callable[[str], None]


def usable_sources(found: dict[str, Source], log: Log) -> dict[str, Source]:
    """Those of a folder's sources that serve as train, val and test."""
    name = next((name for name in ("train", "trainval", UNSPLIT) if name in found), None)
    if name and UNSPLIT in found and name != UNSPLIT:
        log(f"{found[UNSPLIT].path} is not used: its name has no train, val or test in it")
    roles = {"train": name, "val": None if name == "trainval" else "val", "test": "test"}
    return {split: found[key] for split, key in roles.items() if key is not None and key in found}


def assign_splits(
    found: dict[str, Source], classes: Sequence[str], train_filter: Mapping | None, log: Log
) -> tuple[dict[str, Source], int]:
    """The source of each split, and the number of pictures to train on.

    A missing one of val and test is the other. If both are missing, or only repeat train, a fifth is held out.
    """

    def shots(source: Source, **settings: object) -> list[Shot]:
        infos = read_dataset(source.dataset | {"metainfo": {"classes": classes}} | settings)[1]
        facts, _ = inspect_pictures(info["img_path"] for info in infos)
        return [shot_of(info, facts[info["img_path"]]) for info in infos]

    def unseen(split: str, source: Source, train: list[Shot]) -> Source | None:
        own = shots(source, test_mode=True)
        seen = trained_on(own, train)
        if all(shot.path in seen for shot in own):
            log(f"{source.path} is not used: all its pictures are also trained on")
            return None
        log(f"{split}: {len(own) - len(seen)} images, from {source.path}")
        if not seen:
            return source
        names = {path: os.path.relpath(path, source.dataset["data_root"]) for pair in seen.items() for path in pair}
        pairs = [names[path] if path == other else f"{names[path]} = {names[other]}" for path, other in seen.items()]
        log(f"{split}: {len(seen)} more are excluded, since they are also trained on: {abridged(pairs)}")
        return source._replace(dataset=source.dataset | {"exclude": [names[path] for path in seen]})

    whole, given = found.get("train"), {split: source for split, source in found.items() if split != "train"}
    train = shots(whole, filter_cfg=train_filter) if whole and given else []
    sources = {split: kept for split, source in given.items() if (kept := unseen(split, source, train))}
    if whole and not sources:
        held = whole._replace(path=f"the other fifth of {whole.path}", dataset=whole.dataset | {"held_out": True})
        whole = whole._replace(path=f"four fifths of {whole.path}", dataset=whole.dataset | {"held_out": False})
        train = shots(whole, filter_cfg=train_filter)
        if not (val := unseen("val", held, train)):
            raise GBDError(f"{whole.dataset['data_root']}: too few different pictures to keep any for validation.")
        sources["val"] = val
    for split, other in (("val", "test"), ("test", "val")):
        if split not in sources:
            log(f"{split}: the same as {other}")
            sources[split] = sources[other]
    if whole:
        log(f"train: {len(train)} images, from {whole.path}")
        sources["train"] = whole
    return sources, len(train)
