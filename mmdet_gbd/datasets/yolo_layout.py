"""Finding the splits of a YOLO folder: by `data.yaml` or `obj.data`, by image lists, or by the folders' names."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mmdet_gbd.datasets.records import classes_in
from mmdet_gbd.datasets.tree import SPLIT_WORDS, UNSPLIT, Source, Tree, split_of
from mmdet_gbd.datasets.yolo import GBDYOLODataset, listed_pictures
from mmdet_gbd.datasets.yolo_files import YAML_SUFFIXES, holds_labels, read_names, read_settings
from mmdet_gbd.datasets.yolo_pairs import Pairing
from mmdet_gbd.errors import GBDError

_OUTPUT = "runs"  # Where Ultralytics writes its predictions, in the form of labels.
_USUAL_NAMES = ("data", "dataset", "obj")
# LabelImg writes these before the user's own, unless its list of predefined classes was emptied.
_LABELIMG_PRESETS = (
    *("dog", "person", "cat", "tv", "car", "meatballs", "marinara sauce", "tomato soup", "chicken noodle soup"),
    *("french onion soup", "chicken breast", "ribs", "pulled pork", "hamburger", "cavity"),
)


def labelled_folders(tree: Tree) -> dict[Path, int]:
    """The folders whose pictures have YOLO labels, and how many of them do."""
    pairing, counts = Pairing(tree.root), {}
    for folder in sorted(tree.image_folders):
        labels = {} if _OUTPUT in folder.parts else pairing.labels_of(str(tree.root / folder))
        files = list(labels.values())
        beside = files and Path(files[0]).parent == tree.root / folder
        # Text beside pictures may be captions. Backgrounds have empty files.
        if files and (not beside or any(map(holds_labels, files)) or not any(map(os.path.getsize, files))):
            counts[folder] = len(files)
    return counts


def yolo_sources(tree: Tree, folders: list[Path], log: Callable[[str], None]) -> dict[str, Source]:
    """The splits, given the `labelled_folders`. What the settings file says wins over lists, and they over names."""
    entries: dict[str, list[Path]] = {}
    for folder in folders:
        entries.setdefault(split_of(folder), []).append(folder)
    file = _settings_file(tree)
    settings = read_settings(str(tree.root / file)) if file else {}
    stated = dict(_stated_splits(tree, file, settings, log)) if file else {}
    # Ultralytics insists on a val path, so people repeat train's.
    stated = {split: paths for split, paths in stated.items() if split == "train" or paths != stated.get("train")}
    if "train" not in stated or not {"val", "test"} & set(stated):
        stated = dict(_listed_splits(tree)) | stated
    if "train" in stated or "trainval" in stated:
        entries.pop(UNSPLIT, None)
    names = settings.get("names")
    names_file = file and names and (_resolve(tree, file, "", names) if isinstance(names, str) else file)
    if not names_file and file and file.suffix.lower() in YAML_SUFFIXES:
        read_names(str(tree.root / file))  # Raises an error that says what `names` should look like.

    sources = {}
    for split, paths in (entries | stated).items():
        dataset: dict = {"data_root": str(tree.root), "images": list(map(str, paths))}
        dataset |= {"names_file": str(names_file)} if names_file else {}
        reader = GBDYOLODataset(**dataset, lazy_init=True)
        used, name = classes_in(reader.read_records()), ", ".join(dataset["images"])
        if not used:
            log(f"{name} is not used: it has no objects")
            continue
        named = tuple(reader.named)
        own = named[len(_LABELIMG_PRESETS) :] if named[: len(_LABELIMG_PRESETS)] == _LABELIMG_PRESETS else named
        sources[split] = Source(name, {"type": "GBDYOLODataset", **dataset}, used, frozenset(own) - used)
    return sources


def _settings_file(tree: Tree) -> Path | None:
    """The outermost file that has `names`; a YAML file before Darknet's, and a usual name before others."""
    ranks = {
        path: (len(path.parts), path.suffix.lower() == ".data", path.stem.lower() not in _USUAL_NAMES)
        for path in tree.files(*YAML_SUFFIXES, ".data")
        if _OUTPUT not in path.parts and _has_names(tree.root / path)
    }
    best = [path for path, rank in ranks.items() if rank == min(ranks.values())]
    for other in best[1:]:
        if read_settings(str(tree.root / other)) != read_settings(str(tree.root / best[0])):
            raise GBDError(f"{tree.root}: both {best[0]} and {other} describe the dataset. Move one away.")
    return best[0] if best else None


def _has_names(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(2**20)
    # Other programs' files need not parse. These must, or the classes would silently be numbers.
    suspect = b"names" in start.replace(b"\0", b"").lower() or path.name.lower() == "data.yaml"
    return suspect and "names" in read_settings(str(path))


def _stated_splits(
    tree: Tree, file: Path, settings: dict[str, Any], log: Callable[[str], None]
) -> Iterator[tuple[str, list[Path]]]:
    base = settings.get("path")
    for key, value in settings.items():
        if key in SPLIT_WORDS and value and value not in ("null", "~"):
            written = [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]
            found = {one: _resolve(tree, file, base if isinstance(base, str) else "", one) for one in written}
            for one in (one for one, path in found.items() if not path):
                log(f"{file}: its {key} path, {one}, leads nowhere in this folder")
            if paths := [path for path in found.values() if path]:
                yield SPLIT_WORDS[key], paths


def _resolve(tree: Tree, file: Path, base: str, written: str) -> Path | None:
    """What a path means in this folder, wherever it was when `file` was written: the longest ending that exists."""
    own, above = ([part for part in one.replace("\\", "/").split("/") if part.strip(".")] for one in (written, base))
    parts, split = above + own, split_of(Path(*own[-2:]))
    for start in range(len(parts) + (not own)):
        ending = Path(*parts[start:])
        if split not in (UNSPLIT, split_of(ending)):
            break  # Without its split's name, `test/images` would match another split's `images`.
        for path in (folder / ending for folder in file.parents):
            if path in tree.image_folders or path.name in tree.folders.get(path.parent, ()):
                return path
    return None


def _listed_splits(tree: Tree) -> Iterator[tuple[str, list[Path]]]:
    for split, lists in tree.split_lists().items():
        lists = [path for path in lists if not holds_labels(str(tree.root / path))]
        if lists := [path for path in lists if any(map(os.path.isfile, listed_pictures(tree.root / path, tree.root)))]:
            yield split, lists
