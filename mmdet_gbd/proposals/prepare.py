"""Getting a config's proposals ready before a run."""

import copy
import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from filelock import FileLock
from mmdet.registry import DATASETS
from mmengine.config import Config
from mmengine.logging import print_log
from mmengine.registry import DefaultScope
from tqdm import tqdm

from mmdet_gbd.checked_cache import read_checked, write_checked
from mmdet_gbd.compat.config_files import LiteralConfig
from mmdet_gbd.datasets.configs import find_steps, leaf_datasets
from mmdet_gbd.datasets.stock import read_proposal_files_safely
from mmdet_gbd.errors import GBDError
from mmdet_gbd.proposals.formats import Images, ranked_entry
from mmdet_gbd.proposals.pipelines import keep_original_images, track_moves
from mmdet_gbd.proposals.quality import check_plausible, describe
from mmdet_gbd.proposals.source import ProposalSource, Settings, digest
from mmdet_gbd.proposals.store import file_key


def source_entry(cfg: Config, dataset: Mapping) -> dict[str, Any]:
    """The settings of a dataset's proposals: its step's own, under the config's `proposals` entry."""
    Settings.parse(cfg.get("proposals"))
    entry = {**(next(find_steps(dataset), {}).get("source") or {}), **(cfg.get("proposals") or {})}
    flags = [loader.get("color_type", "color") for loader in find_steps(dataset, "LoadImageFromFile")]
    if any(flag not in ("color", "grayscale") for flag in flags):  # The other flags leave EXIF rotation undone.
        entry["ignore_orientation"] = True
    return entry


def apply_source(cfg: Config) -> None:
    """Make a config's datasets and pipelines ready to be built by any tool, in place. A second call changes nothing.

    Every `AddProposals` gets the `proposals` entry, and the transforms around it are tracked or refused. No
    `proposal_file` can run code.
    """
    read_proposal_files_safely(cfg)
    track_moves(cfg)
    for section in cfg.values():
        for step in find_steps(section):
            if entry := source_entry(cfg, {"step": step, "loaders": list(find_steps(section, "LoadImageFromFile"))}):
                step["source"] = entry


def prepare_for_inference(cfg: Config) -> None:
    """Make a config of ours ready for MMDetection's calls on files and arrays, in place. Others are left alone."""
    proposes = any(find_steps(cfg.get("test_dataloader")))
    if proposes:
        apply_source(cfg)
        keep_original_images(cfg)
    if type(cfg) is Config and (proposes or "mmdet_gbd" in str(cfg.get("custom_imports"))):
        LiteralConfig.convert(cfg)


def list_images(dataset: Mapping, **overrides: Any) -> list[dict]:
    """MMDetection's records of the images in a dataset config."""
    with DefaultScope.overwrite_default_scope("mmdet"):
        built = DATASETS.build({**copy.deepcopy(dataset), "pipeline": [], "serialize_data": False, **overrides})
    built.full_init()
    return built.data_list


def image_keys(images: Images) -> list[int]:
    with ThreadPoolExecutor() as pool:
        keys = pool.map(file_key, [image["img_path"] for image in images])
        return list(tqdm(keys, "Identifying images", len(images), unit="image", delay=2))


def fetch_all(source: ProposalSource, images: Images) -> tuple[list[int], list[np.ndarray]]:
    """Every image's key and boxes, after making those that are missing."""
    keys = image_keys(images)
    source.complete({key: image["img_path"] for key, image in zip(keys, images, strict=True)})
    return keys, [boxes for key in keys if (boxes := source.stored(key)) is not None]


def _fingerprint(paths: Sequence[Any]) -> str:
    """Changes when any of the files does, without reading them."""

    def state(path: Any) -> tuple | None:
        try:
            stat = os.stat(path)
        except OSError:
            return None
        return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    return digest([state(path) for path in paths])


def _prepare(dataset: Mapping, entry: Mapping[str, Any]) -> str:
    """Get one dataset ready and describe it. A receipt spares later runs, and the other ranks, the same work."""
    source = ProposalSource(entry)
    options = {key: value for key, value in dataset.items() if key != "pipeline"}
    receipt = source.cache / "receipts" / f"{digest([options, entry, os.getcwd()])}.receipt"
    receipt.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(receipt.with_suffix(".lock")):
        if content := read_checked(receipt):
            earlier = json.loads(content)
            if earlier["fingerprint"] == _fingerprint(earlier["files"]):
                return earlier["summary"]
        root = dataset.get("data_root") or ""
        named = {key: os.path.join(root, dataset[key]) for key in ("ann_file", "proposal_file") if dataset.get(key)}
        images = list_images(dataset)
        if "proposal_file" in named:
            boxes = [ranked_entry(image["proposals"], named["proposal_file"], image["img_path"]) for image in images]
            check_plausible(images, boxes, named["proposal_file"])
        else:
            _, boxes = fetch_all(source, images)
        summary = describe(images, boxes)
        files = [*named.values(), *source.files, *(image["img_path"] for image in images)]
        record = {"summary": summary, "fingerprint": _fingerprint(files), "files": files}
        write_checked(receipt, json.dumps(record).encode())
    return summary


def prepare_proposals(cfg: Config, splits: Sequence[str]) -> list[str]:
    """Apply the config's `proposals` entry in place, make what the splits lack, and log their recall.

    Any number of processes may call this at once: one does the work and the others wait for it.

    Returns:
        The logged lines, one for each dataset that uses proposals.
    """
    apply_source(cfg)
    lines = []
    for split in splits:
        loader = cfg.get(f"{split}_dataloader")
        for dataset in leaf_datasets(cfg, split):
            if dataset.get("proposal_file") and cfg.get("proposals"):
                raise GBDError(
                    f"{dataset['proposal_file']}: the config sets both this proposal_file and `proposals`. Keep one."
                )
            if dataset.get("proposal_file") or any(find_steps(loader)):
                entry = source_entry(cfg, dataset if any(find_steps(dataset)) else loader)
                lines.append(f"Proposals for {split}: {_prepare(dataset, entry)}")
                if os.environ.get("RANK", "0") == "0":
                    print_log(lines[-1], "current")
    return lines
