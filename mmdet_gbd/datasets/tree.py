"""A user's folder: its files, and the splits that their paths name."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from mmdet_gbd.datasets.images import IMAGE_SUFFIXES, is_image
from mmdet_gbd.datasets.lookup import Lookup
from mmdet_gbd.datasets.walk import walk_dataset
from mmdet_gbd.errors import GBDError

UNSPLIT = "unsplit"
SPLIT_WORDS = {"train": "train", "training": "train", "trainval": "trainval", "test": "test", "testing": "test"}
SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation"), "val")

_WORD = "|".join(SPLIT_WORDS)
_LIST_NAME = re.compile(rf"({_WORD})[\d_-]*(list|set|ids)?")
_CLASS_LIST_NAME = re.compile(rf"(.+)_({_WORD})")
_IMAGE_FOLDERS = {"images", "jpegimages", "imgs", "img", "data"}
_NAMES_TRIED = 20


class Source(NamedTuple):
    """A split's annotations, with the config of the dataset that reads them.

    `classes` are those with objects, and `unused` the others that the files list.
    """

    path: str
    dataset: dict
    classes: set[str]
    unused: frozenset[str] = frozenset()


def split_of(path: Path) -> str:
    """The split that the innermost part of a path names, as in `instances_val2017.json` or `valid/x.json`."""
    for part in reversed(path.parts):
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", part).lower())
        if named := [SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS]:
            return "trainval" if named == ["train", "val"] else named[-1]
    return UNSPLIT


class Tree:
    """A folder's files, listed once. Paths are relative to `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folders = {Path(folder).relative_to(root): files for folder, files in walk_dataset(root)}
        self.image_folders = {
            above
            for folder, files in self.folders.items()
            if any(map(is_image, files))
            for above in (folder, *folder.parents)
        }

    def files(self, *suffixes: str) -> list[Path]:
        return [
            folder / name for folder, names in self.folders.items() for name in names if name.lower().endswith(suffixes)
        ]

    def images_of(self, source: Path, image_names: list[list[str]]) -> str | None:
        """The folder that holds most of the images, each given by its possible names, and suits `source` best."""
        sample = image_names[:: max(len(image_names) // _NAMES_TRIED, 1)]
        ranks = {}
        for folder in self.image_folders:
            if found := sum(map(bool, Lookup(str(self.root / folder), IMAGE_SUFFIXES).find_each(sample))):
                exact = sum(os.path.isfile(self.root / folder / names[0].replace("\\", "/")) for names in sample)
                same_split = split_of(folder) == split_of(source) != UNSPLIT
                shared = len(Path(os.path.commonpath([folder, source])).parts)
                ranks[folder] = (same_split, found, folder.name.lower() in _IMAGE_FOLDERS, exact, shared)
        if not ranks:
            return None
        top = max(ranks.values())
        best = sorted(str(folder) for folder, rank in ranks.items() if rank == top)
        if len(best) > 1:
            raise GBDError(
                f"{self.root / source}: its pictures could be those in {best[0]} or in {best[1]}. Move one away."
            )
        return "" if best == ["."] else best[0]

    def one_per_split(self, paths: list[Path]) -> dict[str, Path]:
        chosen: dict[str, Path] = {}
        for path in paths:
            split = split_of(path)
            if chosen.setdefault(split, path) != path and (split != UNSPLIT or "train" not in map(split_of, paths)):
                raise GBDError(
                    f"{self.root}: both {chosen[split]} and {path} could be the {split} annotations. "
                    "Point --data at one dataset, with train, val and test each in the name of one file or folder."
                )
        return chosen

    def split_lists(self) -> dict[str, list[Path]]:
        """The text files whose names say that they list a split: `train.txt`, or else `cat_train.txt` and its like."""
        # If there is a train_001.jpg, train_001.txt is its labels and not a list.
        stems = {os.path.splitext(name)[0] for names in self.folders.values() for name in names if is_image(name)}
        texts = [
            path
            for path in self.files(".txt")
            if (_LIST_NAME.fullmatch(stem := path.stem.lower()) or _CLASS_LIST_NAME.fullmatch(stem))
            and path.stem not in stems
            and path.parent.name.lower() not in ("segmentation", "layout", "action")
        ]

        def matching(pattern: re.Pattern) -> list[Path]:
            paths = [path for path in texts if pattern.fullmatch(path.stem.lower())]
            return [path for path in paths if path.parent.name.lower() == "main"] or paths

        lists = {split: [path] for split, path in self.one_per_split(matching(_LIST_NAME)).items()}
        if "train" in lists or "trainval" in lists:
            return lists
        by_class: dict[str, list[Path]] = {}
        for path in matching(_CLASS_LIST_NAME):
            alone = path.stem.lower() == "train_val" and not any(one.stem.lower() == "train_train" for one in texts)
            split = "trainval" if alone else SPLIT_WORDS[path.stem.lower().rpartition("_")[2]]
            by_class.setdefault(split, []).append(path)
        return by_class | lists
