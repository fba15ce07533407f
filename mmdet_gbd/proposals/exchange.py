"""Making, importing and exporting a config's proposals."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mmengine.config import Config

from mmdet_gbd.datasets.configs import SPLITS, find_steps, leaf_datasets
from mmdet_gbd.datasets.proposal_file import no_proposals_for
from mmdet_gbd.errors import GBDError
from mmdet_gbd.outputs import check_output
from mmdet_gbd.proposals.formats import Found, read_proposals, write_mmdet3
from mmdet_gbd.proposals.prepare import fetch_all, image_keys, list_images, source_entry
from mmdet_gbd.proposals.quality import check_plausible, describe
from mmdet_gbd.proposals.source import ProposalSource, Settings
from mmdet_gbd.proposals.store import write_entries


@dataclass
class DatasetProposals:
    """One dataset's proposals. `name` is its split, numbered if the split has several datasets."""

    name: str
    images: list[dict]
    keys: list[int]
    boxes: list[np.ndarray]

    def __str__(self) -> str:
        return f"{self.name}: {describe(self.images, self.boxes)}"


def _datasets(cfg: Config, splits: Sequence[str]) -> dict[str, Mapping]:
    named: dict[str, Mapping] = {}
    for split in splits:
        leaves = list(leaf_datasets(cfg, split))
        named |= {f"{split}-{n}" if len(leaves) > 1 else split: leaf for n, leaf in enumerate(leaves, 1)}
    if not named:
        raise GBDError(f"{cfg.filename}: the config has no dataset for {', '.join(splits)}.")
    return named


def _every_image(dataset: Mapping) -> list[dict]:
    """Other tools' files cover a dataset before any filter."""
    return list_images(dataset, proposal_file=None, filter_cfg=None, indices=None, test_mode=True)


def make_proposals(cfg: Config, splits: Sequence[str] = SPLITS, unfiltered: bool = False) -> list[DatasetProposals]:
    """Make and cache the proposals that the config's `proposals` entry asks for; selective search without one.

    Args:
        unfiltered: also cover the images that the datasets' `filter_cfg` and `indices` leave out.
    """
    made = []
    for name, dataset in _datasets(cfg, splits).items():
        source = ProposalSource(source_entry(cfg, dataset))
        images = _every_image(dataset) if unfiltered else list_images(dataset, proposal_file=None)
        made.append(DatasetProposals(name, images, *fetch_all(source, images)))
    return made


def import_proposals(
    cfg: Config, paths: Sequence[str], file_format: str, splits: Sequence[str] = SPLITS
) -> list[DatasetProposals]:
    """Read another tool's proposals for the config's datasets.

    Args:
        paths: one file or folder for all datasets, or one for each dataset in order.
    """
    datasets = _datasets(cfg, splits)
    if len(paths) not in (1, len(datasets)):
        raise GBDError(
            f"{', '.join(paths)}: expected one file for all datasets, or one for each of {', '.join(datasets)}, in "
            "that order. --splits chooses the datasets."
        )
    imported = []
    for index, (name, dataset) in enumerate(datasets.items()):
        path, images = paths[index % len(paths)], _every_image(dataset)
        found = read_proposals(path, file_format, images)
        imported.append(_accept(name, path, images, found))
    return imported


def _accept(name: str, path: str, images: list[dict], found: Found) -> DatasetProposals:
    # Tools commonly skip the training images that have no objects, and so may the file.
    optional = name.startswith("train") and any(boxes is not None for boxes in found)
    pairs = list(zip(images, found, strict=True))
    missing = [image["img_path"] for image, boxes in pairs if boxes is None and (image["instances"] or not optional)]
    if missing:
        raise GBDError(f"{path}: {no_proposals_for(missing)} They are in {name}; --splits leaves a split out.")
    images, boxes = [image for image, boxes in pairs if boxes is not None], [b for b in found if b is not None]
    check_plausible(images, boxes, path)
    return DatasetProposals(name, images, image_keys(images), boxes)


def _exported(folder: str | Path, name: str) -> Path:
    return Path(folder) / f"{name}.pkl"


def check_destinations(
    cfg: Config, splits: Sequence[str], imports: Sequence[str], store: str | None, folder: str | None
) -> None:
    """Refuse, before the work is done, a `store` or an export to `folder` that would replace what is being read."""
    datasets = _datasets(cfg, splits)
    stores = (path for dataset in datasets.values() for path in Settings.parse(source_entry(cfg, dataset)).store_paths)
    inputs = imports or list(stores)
    if store:
        check_output(store, inputs)
    if folder:
        for name in datasets:
            check_output(_exported(folder, name), inputs)


def save_store(datasets: Sequence[DatasetProposals], path: str | Path) -> None:
    """Write all the proposals to one store, for `proposals.store`."""
    entries = (entry for dataset in datasets for entry in zip(dataset.keys, dataset.boxes, strict=True))
    write_entries(path, entries, keep_earlier=True)


def export_mmdet3(datasets: Sequence[DatasetProposals], folder: str | Path) -> list[Path]:
    """Write an MMDetection 3 `proposal_file` for each dataset."""
    paths = [_exported(folder, dataset.name) for dataset in datasets]
    for path, dataset in zip(paths, datasets, strict=True):
        write_mmdet3(path, [image["img_path"] for image in dataset.images], dataset.boxes)
    return paths


def how_to_use(cfg: Config, store: str | None, imported: bool) -> str:
    """What to tell the user to do next, once the proposals are in the cache or in `store`."""
    entry = {} if imported else dict(cfg.get("proposals") or {})
    if store:
        method = None if imported else Settings.parse(entry).method  # It serves the images that the store lacks.
        entry |= {"store": os.path.abspath(store)} | ({"method": method} if method else {})
    pairs = [f"proposals.{key}={value}" for key, value in entry.items()]
    if not entry:
        advice = "They are cached: train and test find them with no further option."
    elif not any(set(pair) & set(" ,()[]'\"") for pair in pairs):
        advice = f"To use them, add to train, test and detect: --cfg-options {shlex.join(pairs)}"
    else:  # --cfg-options drops a path's spaces and quotes, and takes its commas and brackets for a list's.
        advice = f"To use them, add this line to the config: proposals = {entry!r}"
    if not any(find_steps(cfg)):
        return f"This config has no AddProposals step; --export writes a proposal_file. For configs with one:\n{advice}"
    return advice
