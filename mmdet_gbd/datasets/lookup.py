"""Finding the files that annotations name, after a move between machines."""

import os
import posixpath
from collections.abc import Iterator, Sequence

from mmdet_gbd.datasets.records import clean_name

_NOT_DATA = (".", "__MACOSX", "work_dirs", "vis_data")


def walk(root: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder under `root` with its file names, sorted, without hidden files and the output of runs."""
    seen = set()
    for folder, children, files in os.walk(root, followlinks=True):
        seen.add(os.path.realpath(folder))
        children[:] = sorted(
            name
            for name in children
            if not name.startswith(_NOT_DATA) and os.path.realpath(os.path.join(folder, name)) not in seen
        )
        yield folder, sorted(name for name in files if not name.startswith("."))


class Lookup:
    """Finds files in `folder` whose case, accents' encoding, slashes, suffix or leading folders are written wrongly."""

    def __init__(self, folder: str, suffixes: Sequence[str]) -> None:
        self.folder = folder
        self.suffixes = tuple(suffixes)
        self._listings: dict[str, dict[str, list[str]]] = {}

    def find(self, *names: str) -> str | None:
        """The path of the first of `names` that means exactly one file."""
        for name in names:
            parts = name.replace("\\", "/").split("/")
            for start in range(len(parts)):
                path = os.path.join(self.folder, "/".join(parts[start:]))
                if found := path if os.path.isfile(path) else self._respell(path):
                    return found
        return None

    def _respell(self, path: str) -> str | None:
        folder, name = os.path.split(path)
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for file in os.listdir(folder or ".") if os.path.isdir(folder or ".") else ():
                if file.lower().endswith(self.suffixes):
                    listing.setdefault(self._key(file), []).append(file)
        files = self._listings[folder].get(self._key(name), [])
        return os.path.join(folder, files[0]) if len(files) == 1 else None

    def _key(self, name: str) -> str:
        name = clean_name(name).casefold()
        return posixpath.splitext(name)[0] if name.endswith(self.suffixes) else name
