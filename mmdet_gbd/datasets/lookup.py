"""Finding the files that annotations name, after a move between machines or an export."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from mmdet_gbd.datasets.records import clean_name

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio puts one before each name.


class Lookup:
    """Finds files in `folder` whose case, accents' encoding, slashes, suffix or leading folders are written wrongly."""

    def __init__(self, folder: str, suffixes: Sequence[str]) -> None:
        self.folder = folder
        self.suffixes = tuple(suffixes)
        self._listings: dict[tuple[str, bool], dict[str, list[str]]] = {}

    def find(self, *names: str) -> str | None:
        """The path of the first of `names` that means exactly one file."""
        for path in self._paths(names):
            if os.path.isfile(path):
                return path
            folder, name = os.path.split(path)
            if len(files := self._listing(folder, loose=False).get(self._key(name), [])) == 1:
                return os.path.join(folder, files[0])
        return None

    def find_each(self, entries: Sequence[Sequence[str]]) -> list[str | None]:
        """`find` for each entry's names. Entries that find nothing are then matched loosely, as export tools rename.

        A loose match is a guess. It counts only if the entry fits one file, and no other entry names or fits that file.
        """
        found = [self.find(*names) for names in entries]
        named, claims = set(found), defaultdict(list)
        for index, names in enumerate(entries):
            if found[index] is None and len(fits := self._loose_matches(names) - named) == 1:
                claims[fits.pop()].append(index)
        for path, (index, *rivals) in claims.items():
            if not rivals:
                found[index] = path
        return found

    def _loose_matches(self, names: Sequence[str]) -> set[str]:
        for path in self._paths([unquote(name) for name in names]):
            folder, name = os.path.split(path)
            listing, (whole, bare) = self._listing(folder, loose=True), self._loose_keys(name)
            # Only one side may have a prefix: two that differ, as dates do, mean two pictures.
            if files := listing.get(whole) or listing.get(f"-{whole}") or listing.get(bare):
                return {os.path.join(folder, file) for file in files}
        return set()

    def _paths(self, names: Sequence[str]) -> Iterator[str]:
        for name in names:
            parts = name.replace("\\", "/").split("/")
            yield from (os.path.join(self.folder, "/".join(parts[start:])) for start in range(len(parts)))

    def _listing(self, folder: str, loose: bool) -> dict[str, list[str]]:
        """A folder's files by key. A loose key that starts with a hyphen is that of a file without its prefix."""
        if (folder, loose) not in self._listings:
            listing = self._listings[folder, loose] = defaultdict(list)
            for file in os.listdir(folder or ".") if os.path.isdir(folder or ".") else ():
                if file.startswith(".") or not file.lower().endswith(self.suffixes):
                    continue
                if loose:
                    whole, bare = self._loose_keys(unquote(file))
                    listing[whole].append(file)
                    listing[f"-{bare}"].append(file)
                else:
                    listing[self._key(file)].append(file)
        return self._listings[folder, loose]

    def _key(self, name: str) -> str:
        name = clean_name(name).casefold()
        return posixpath.splitext(name)[0] if name.endswith(self.suffixes) else name

    def _loose_keys(self, name: str) -> tuple[str, str]:
        """A name's words alone, with and without any prefix."""
        name = re.sub("['\u2019]", "", self._key(self._key(name)))  # Twice, to strip both suffixes of a.png.jpg.
        whole, bare = ("_".join(re.findall(r"[^\W_]+", one)) for one in (name, _UPLOAD_PREFIX.sub("", name)))
        return whole, bare
