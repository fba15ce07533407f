"""Which YOLO label file belongs to which picture."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from mmdet_gbd.datasets.images import IMAGE_SUFFIXES, is_image
from mmdet_gbd.datasets.lookup import Lookup
from mmdet_gbd.datasets.tree import UNSPLIT, split_of
from mmdet_gbd.datasets.yolo_files import holds_labels, is_names_file

_LABEL_FOLDER = re.compile(r"label|annot", re.I)


class Pairing:
    """Pairs the pictures and label files under `root`, a folder at a time."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.labels_of = functools.cache(self._labels_of)
        self._listing = functools.cache(_listing)

    def _labels_of(self, folder: str) -> dict[str, str]:
        """The label file of each picture in `folder` that has one. It includes pictures that should be there."""
        pictures = [name for name in self._listing(Path(folder))[0] if is_image(name)]
        for candidate in self._label_folders(Path(folder)) if pictures else ():
            names = self._listing(candidate)[0]
            labels = {name[:-4]: os.path.join(candidate, name) for name in names if name.lower().endswith(".txt")}
            pairs, spare = _pair(folder, pictures, labels)
            if pairs:
                orphans = {os.path.join(folder, f"{stem}.*"): path for stem, path in spare.items()}
                return pairs | {picture: path for picture, path in orphans.items() if holds_labels(path)}
        return {}

    def _label_folders(self, folder: Path) -> Iterator[Path]:
        """For `a/images/b`: `a/labels/b` and its like, innermost first; then `labels` inside it; then itself."""
        for replaced in (folder, *folder.parents):
            if not replaced.parent.is_relative_to(self.root) or replaced == replaced.parent:
                break
            for sibling in self._listing(replaced.parent)[1]:
                if sibling != replaced and split_of(Path(sibling.name)) in (UNSPLIT, split_of(Path(replaced.name))):
                    yield sibling / folder.relative_to(replaced)
                    yield sibling / folder.relative_to(replaced.parent)
        yield from self._listing(folder)[1]
        yield folder


def _listing(folder: Path) -> tuple[list[str], list[Path]]:
    """The names in a folder, and those of its folders that may hold labels, `labels` itself first."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith(".")) if folder.is_dir() else []
    children = [folder / name for name in names if _LABEL_FOLDER.search(name) and (folder / name).is_dir()]
    return names, sorted(children, key=lambda child: child.name.lower() != "labels")


def _pair(folder: str, pictures: list[str], labels: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Label files by picture, and by stem those that have no picture."""
    stems = {os.path.join(folder, name): os.path.splitext(name)[0] for name in pictures}
    pairs = {picture: labels[stem] for picture, stem in stems.items() if stem in labels}
    exact = set(stems.values())
    spare = {stem: path for stem, path in labels.items() if stem not in exact and not is_names_file(f"{stem}.txt")}
    if spare:
        found = Lookup(folder, IMAGE_SUFFIXES).find_each([[stem] for stem in spare] + [[name] for name in pairs])
        for stem, picture in zip(list(spare), found, strict=False):
            if picture and picture not in pairs:
                pairs[picture] = spare.pop(stem)
    return pairs, spare
