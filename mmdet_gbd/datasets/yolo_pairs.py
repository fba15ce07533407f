"""Which YOLO label file belongs to which picture."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from mmdet_gbd.datasets.images import IMAGE_SUFFIXES, is_image
from mmdet_gbd.datasets.lookup import Lookup
from mmdet_gbd.datasets.tree import SPLIT_WORDS
from mmdet_gbd.datasets.yolo_files import holds_labels, is_names_file

_LABEL_FOLDER = re.compile(r"label|annot", re.I)
_KIND = re.compile(r"labels?|annot[a-z]*|(jpeg)?images?|imgs?|pictures|photos|yolo|txt")


class Pairing:
    """Pairs the pictures and label files under `root`, a folder at a time."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.labels_of = functools.cache(self._labels_of)
        self._listing = functools.cache(_listing)

    def _labels_of(self, folder: str) -> dict[str, str]:
        """The label file of each picture in `folder` that has one. It includes pictures that should be there."""
        pictures = list(filter(is_image, self._listing(Path(folder))[0]))
        for candidate, shared in self._label_folders(Path(folder)) if pictures else ():
            names = self._listing(candidate)[0]
            labels = {name[:-4]: os.path.join(candidate, name) for name in names if name.lower().endswith(".txt")}
            pairs, spare = _pair(folder, pictures, labels)
            if pairs:
                orphans = {} if shared else {stem: path for stem, path in spare.items() if holds_labels(path)}
                return pairs | {os.path.join(folder, f"{stem}.*"): path for stem, path in orphans.items()}
        return {}

    def _label_folders(self, folder: Path) -> Iterator[tuple[Path, bool]]:
        """Where a folder's labels may be, likeliest first, and whether other folders' may be there too."""
        above = [one for one in (folder, *folder.parents) if one != self.root and one.is_relative_to(self.root)]
        siblings = [(one, other) for one in above for other in self._listing(one.parent)[1] if other != one]
        for one, other in siblings:  # a/images/b and a/labels/b; train_images and train_labels
            if _subject(other.name) == _subject(one.name):
                yield other / folder.relative_to(one), False
        yield folder, False
        yield from ((child, False) for child in self._listing(folder)[1] if not _subject(child.name))
        for one, other in siblings:  # a/b and a/labels/b; or one a/labels for all
            if not _subject(other.name):
                yield other / folder.relative_to(one.parent), False
                yield other / folder.relative_to(one), True
                yield other, True


def _subject(name: str) -> list[str]:
    """The words of a folder's name, less those that only say which kind of file it holds."""
    return [SPLIT_WORDS.get(word, word) for word in re.findall(r"[^\W_]+", _KIND.sub(" ", name.lower()))]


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
