"""Listing a user's folders."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

_NOT_DATA = ("__MACOSX", "work_dirs", "vis_data")


def is_hidden(name: str) -> bool:
    return name.startswith(".")


def walk_folders(
    root: str | Path, on_error: Callable[[OSError], None] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    """As `os.walk`, but sorted and following links. Only one folder's files are in memory at a time.

    Hidden folders and links back to a folder that has been visited are listed, but not entered.
    """
    visited = set()
    for folder, subfolders, files in os.walk(root, onerror=on_error, followlinks=True):
        visited.add(os.path.realpath(folder))
        subfolders.sort()
        yield folder, subfolders, sorted(files)
        subfolders[:] = [
            name
            for name in subfolders
            if not is_hidden(name) and os.path.realpath(os.path.join(folder, name)) not in visited
        ]


def walk_dataset(root: str | Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder under `root` with its file names, without hidden files and the output of runs."""
    for folder, subfolders, files in walk_folders(root):
        subfolders[:] = [name for name in subfolders if not name.startswith(_NOT_DATA)]
        yield folder, [name for name in files if not is_hidden(name)]
