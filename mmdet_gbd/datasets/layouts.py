"""Finding the splits in a user's folder."""

import os
import re
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from mmdet_gbd.datasets.coco import NotCocoError, read_coco
from mmdet_gbd.datasets.images import IMAGE_SUFFIXES
from mmdet_gbd.datasets.lookup import Lookup, walk
from mmdet_gbd.datasets.voc import GBDVOCDataset, find_xml, image_names, read_list
from mmdet_gbd.errors import GBDError

UNSPLIT = "unsplit"

_SPLIT_WORDS = {"train": "train", "training": "train", "trainval": "trainval", "test": "test", "testing": "test"}
_SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation"), "val")
_LIST_NAME = re.compile(rf"({'|'.join(_SPLIT_WORDS)})[\d_-]*(list|set|ids)?")  # Not VOC's cat_train or train_val.
_OTHER_COCO_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
_IMAGE_FOLDERS = {"images", "jpegimages", "imgs", "img", "data"}
_SAMPLE = 20


class Source(NamedTuple):
    """One annotation file, image list or folder of XML files, with the dataset config that reads it."""

    path: str
    dataset: dict
    classes: set[str]


class _Tree:
    """A folder's files, listed once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folders = {Path(folder).relative_to(root): files for folder, files in walk(str(root))}
        self.image_folders = {
            above
            for folder, files in self.folders.items()
            if any(name.lower().endswith(IMAGE_SUFFIXES) for name in files)
            for above in (folder, *folder.parents)
        }

    def files(self, suffix: str) -> list[Path]:
        return [
            folder / name for folder, names in self.folders.items() for name in names if name.lower().endswith(suffix)
        ]

    def images_of(self, source: Path, pictures: list[list[str]]) -> str:
        """The folder that holds most of `pictures`, each given by its possible names, and suits `source` best."""
        sample = pictures[:: max(len(pictures) // _SAMPLE, 1)]
        ranks = {}
        for folder in self.image_folders:
            lookup = Lookup(str(self.root / folder), IMAGE_SUFFIXES)
            if found := sum(lookup.find(*names) is not None for names in sample):
                exact = sum(os.path.isfile(self.root / folder / names[0].replace("\\", "/")) for names in sample)
                same_split = _split_of(folder) == _split_of(source) != UNSPLIT
                shared = len(Path(os.path.commonpath([folder, source])).parts)
                ranks[folder] = (same_split, found, folder.name.lower() in _IMAGE_FOLDERS, exact, shared)
        if not ranks:
            raise GBDError(f"{self.root / source}: its pictures, such as {sample[0][0]}, are nowhere in {self.root}.")
        top = max(ranks.values())
        best = sorted(str(folder) for folder, rank in ranks.items() if rank == top)
        if len(best) > 1:
            raise GBDError(
                f"{self.root / source}: its pictures could be those in {best[0]} or in {best[1]}. Move one away."
            )
        return "" if best == ["."] else best[0]


def find_sources(root: Path, log: Callable[[str], None]) -> dict[str, Source]:
    """The annotations under `root`, by split: train, trainval, val, test or `UNSPLIT`."""
    if not root.is_dir():
        raise GBDError(
            f"{root}: no such folder. --data takes the folder that holds the pictures and their annotations."
        )
    tree = _Tree(root)
    sources = _coco_sources(tree, log) or _listed_xml_sources(tree, log) or _loose_xml_sources(tree)
    if not sources:
        raise GBDError(f"{root}: found no annotations. Expected COCO JSON files, or one PASCAL VOC XML file a picture.")
    return sources


def _split_of(path: Path) -> str:
    """The split that the innermost part of a path names, as in `instances_val2017.json` or `valid/x.json`."""
    for part in reversed(path.parts):
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", part).lower())
        if named := [_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS]:
            return "trainval" if named == ["train", "val"] else named[-1]
    return UNSPLIT


def _one_a_split(tree: _Tree, paths: list[Path]) -> dict[str, Path]:
    chosen: dict[str, Path] = {}
    for path in paths:
        split = _split_of(path)
        if chosen.setdefault(split, path) != path and (split != UNSPLIT or "train" not in map(_split_of, paths)):
            raise GBDError(
                f"{tree.root}: both {chosen[split]} and {path} could be the {split} annotations. "
                "Point --data at one dataset, with train, val and test each in the name of one file or folder."
            )
    return chosen


def _coco_sources(tree: _Tree, log: Callable[[str], None]) -> dict[str, Source]:
    paths = [path for path in tree.files(".json") if len(path.parts) <= 4]
    if any(path.name.startswith("instances_") for path in paths):
        paths = [path for path in paths if not path.name.startswith(_OTHER_COCO_TASKS)]
    files = {}
    for path in paths:
        try:
            file = read_coco(str(tree.root / path))
        except NotCocoError:
            continue
        if any(picture.boxes for picture in file.pictures):
            files[path] = file
        else:
            log(f"{path} is not used: it has no objects")
    sources = {}
    for split, path in _one_a_split(tree, list(files)).items():
        file = files[path]
        images = tree.images_of(path, [[picture.file] for picture in file.pictures])
        dataset = {"type": "GBDCocoDataset", "data_root": str(tree.root), "ann_file": str(path)}
        sources[split] = Source(
            str(path), dataset | {"data_prefix": {"img": images}}, set(file.classes) - file.headings
        )
    return sources


def _listed_xml_sources(tree: _Tree, log: Callable[[str], None]) -> dict[str, Source]:
    lists = [path for path in tree.files(".txt") if _LIST_NAME.fullmatch(path.stem.lower())]
    lists = [path for path in lists if path.parent.name.lower() == "main"] or [
        path for path in lists if path.parent.name.lower() not in ("segmentation", "layout", "action")
    ]
    xml_files = tree.files(".xml")
    sources = {}
    for split, path in _one_a_split(tree, lists if xml_files else []).items():
        # The XML files are those that lie nearest the list: in Annotations, for a list in ImageSets/Main.
        near = next(found for top in path.parents if (found := [x for x in xml_files if x.is_relative_to(top)]))
        folder = _xml_folder(near)
        annotations = Lookup(str(tree.root / folder), [".xml"])
        if any(find_xml(annotations, line) for line in read_list(str(tree.root / path))):
            sources[split] = _xml_source(tree, folder, path)
        else:
            log(f"{path} is not used: none of its images has an XML file")
    return sources


def _loose_xml_sources(tree: _Tree) -> dict[str, Source]:
    def split(path: Path) -> str:
        return _split_of(path.parent)

    groups = groupby(sorted(tree.files(".xml"), key=split), split)
    folders = {name: _xml_folder(list(paths)) for name, paths in groups}
    return {name: _xml_source(tree, folder) for name, folder in folders.items()}


def _xml_folder(paths: list[Path]) -> Path:
    """The folder that holds these XML files; where some are in one called Annotations, only those count."""
    folders = {path.parent for path in paths}
    usual = [folder for folder in folders if "annotations" in map(str.lower, folder.parts)]
    return Path(os.path.commonpath(usual or list(folders)))


def _xml_source(tree: _Tree, folder: Path, image_list: Path | None = None) -> Source:
    dataset: dict = {"data_root": str(tree.root), "ann_file": str(image_list or ""), "ann_subdir": str(folder)}
    dataset["data_prefix"] = {"sub_data_root": ""}
    pictures = list(GBDVOCDataset(**dataset, lazy_init=True).read_annotations())
    path = image_list or folder
    images = tree.images_of(path, [image_names(picture) for picture in pictures])
    classes = {box.name for picture in pictures for box in picture.boxes}
    return Source(str(path), {"type": "GBDVOCDataset", **dataset, "img_subdir": images}, classes)
