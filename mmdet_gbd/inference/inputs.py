"""Finding the pictures and videos among what `detect` is given."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mmdet_gbd.datasets.images import IMAGE_SUFFIXES
from mmdet_gbd.datasets.walk import is_hidden, walk_folders
from mmdet_gbd.inference.media import VIDEO_SUFFIXES, is_drawing


class Inputs:
    """Iterating gives each picture and video once, with its path below the folder that it was found in.

    The folders are listed anew each time, so that memory does not grow with the number of files.

    Attributes:
        total: how many pictures and videos there are.
        passed_over: how many other entries the folders have, by suffix or by another reason.
        problems: a message for each folder that cannot be listed or has nothing to detect in.
    """

    def __init__(self, given: Sequence[str | Path]) -> None:
        self._given = [Path(path) for path in given]
        self.passed_over: Counter[str] = Counter()
        self.problems: list[str] = []
        self.total = sum(1 for _ in self._search(self.passed_over, self.problems.append))

    def __iter__(self) -> Iterator[tuple[Path, Path]]:
        return self._search(Counter(), lambda _: None)

    def _search(self, passed_over: Counter[str], report: Callable[[str], None]) -> Iterator[tuple[Path, Path]]:
        named = {_real_location(path) for path in self._given if not path.is_dir()}
        seen: set[str] = set()  # Folders and named files: no other file can come up twice.
        for given in self._given:
            if not given.is_dir():
                if _is_new(_real_location(given), seen):
                    yield given, Path(given.name)
                continue
            before, found = set(seen), False
            for path in _new_files(given, seen, passed_over, report):
                is_named = bool(named) and _real_location(path) in named
                if reason := _reason_to_skip(path):
                    passed_over.update([] if is_named else [reason])
                    continue
                found = True
                if not is_named or _is_new(_real_location(path), seen):
                    yield path, path.relative_to(given)
            real = Path(os.path.realpath(given))
            if not found and not any(Path(earlier).is_relative_to(real) for earlier in before):
                report(f"{given}: the folder has no pictures or videos.")


def _real_location(file: Path) -> str:
    """The same for every path to a file's folder. A link to a file counts as a file of its own."""
    return os.path.join(os.path.realpath(file.parent), file.name)


def _is_new(key: str, seen: set[str]) -> bool:
    new = key not in seen
    seen.add(key)
    return new


def _new_files(root: Path, seen: set[str], passed_over: Counter[str], report: Callable[[str], None]) -> Iterator[Path]:
    """The files under `root`, except in folders that an earlier input or another link has already led to."""
    for folder, subfolders, names in walk_folders(root, lambda error: report(f"{error.filename}: {error.strerror}.")):
        if _is_new(os.path.realpath(folder), seen):
            passed_over.update("hidden folder" for name in subfolders if is_hidden(name))
            yield from (Path(folder, name) for name in names)
        else:
            subfolders.clear()


def _reason_to_skip(path: Path) -> str | None:
    if is_hidden(path.name):
        return "hidden"
    if is_drawing(path):
        return "earlier drawing"
    suffix = path.suffix.lower()
    return None if suffix in IMAGE_SUFFIXES or suffix in VIDEO_SUFFIXES else suffix or "no suffix"
