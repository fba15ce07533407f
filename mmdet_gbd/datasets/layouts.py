"""Finding the format and the splits of a user's folder."""

import os
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

from mmdet_gbd.datasets.coco import NotCocoError, read_coco
from mmdet_gbd.datasets.labelme import GBDLabelMeDataset, read_labelme
from mmdet_gbd.datasets.lookup import Lookup
from mmdet_gbd.datasets.records import classes_in
from mmdet_gbd.datasets.sidecars import SidecarDataset, image_names, sidecar_names
from mmdet_gbd.datasets.text import read_list
from mmdet_gbd.datasets.tree import Source, Tree, split_of
from mmdet_gbd.datasets.voc import GBDVOCDataset
from mmdet_gbd.datasets.yolo_layout import labelled_folders, yolo_sources
from mmdet_gbd.errors import GBDError

_OTHER_COCO_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")

Log = Callable[[str], None]


def find_sources(root: Path, log: Log) -> dict[str, Source]:
    """The annotations under `root`, by split: train, trainval, val, test or `UNSPLIT`."""
    if not root.is_dir():
        raise GBDError(
            f"{root}: no such folder. --data takes the folder that holds the pictures and their annotations."
        )
    tree = Tree(root)
    sources = _coco_sources(tree, log) or _per_picture_sources(tree, log)
    if not sources:
        raise GBDError(
            f"{root}: found no annotations. Expected COCO JSON files, or for each picture a PASCAL VOC XML file, "
            "a YOLO text file or a LabelMe JSON file."
        )
    return sources


def _coco_sources(tree: Tree, log: Log) -> dict[str, Source]:
    paths = [path for path in tree.files(".json") if len(path.parts) <= 4]
    if any(path.name.startswith("instances_") for path in paths):
        paths = [path for path in paths if not path.name.startswith(_OTHER_COCO_TASKS)]
    files = {}
    for path in paths:
        try:
            file = read_coco(str(tree.root / path))
        except NotCocoError:
            continue
        if any(record.boxes for record in file.records):
            files[path] = file
        else:
            log(f"{path} is not used: it has no objects")
    sources = {}
    for split, path in tree.one_per_split(list(files)).items():
        file, used = files[path], classes_in(files[path].records)
        images = tree.images_of(path, [[record.file] for record in file.records])
        if images is None:
            raise _missing_pictures_error(tree, path, file.records[0].file)
        dataset = {"type": "GBDCocoDataset", "data_root": str(tree.root), "ann_file": str(path)}
        unused = frozenset(file.classes) - file.headings - used
        sources[split] = Source(str(path), dataset | {"data_prefix": {"img": images}}, used, unused)
    return sources


def _per_picture_sources(tree: Tree, log: Log) -> dict[str, Source]:
    """The first of VOC, LabelMe and YOLO that is more than the leftovers of another format."""
    xml, folders = tree.files(".xml"), labelled_folders(tree)
    counts = {"VOC": len(xml), "LabelMe": 0, "YOLO": sum(folders.values())}
    labelme = tree.files(".json")
    # With fewer JSON files than this another format is chosen anyway, so they need not be read.
    if len(labelme) > len(xml) and 2 * len(labelme) >= counts["YOLO"]:
        labelme = [path for path in labelme if read_labelme(str(tree.root / path))]
        counts["LabelMe"] = len(labelme)
    chosen = next(name for name, count in counts.items() if 2 * count >= max(counts.values()))
    for name, count in counts.items():
        if count and name != chosen:
            log(f"the {counts[chosen]} {chosen} files are used, and not the {count} of {name}")
    if chosen == "YOLO":
        return yolo_sources(tree, list(folders), log)
    kind, files = (GBDVOCDataset, xml) if chosen == "VOC" else (GBDLabelMeDataset, labelme)
    return (_listed_sources(tree, kind, files, log) or _loose_sources(tree, kind, files)) if files else {}


def _listed_sources(tree: Tree, kind: type[SidecarDataset], files: list[Path], log: Log) -> dict[str, Source]:
    sources = {}
    for split, lists in tree.split_lists().items():
        # The annotations are those that lie nearest the list: in Annotations, for a list in ImageSets/Main.
        near = next(found for top in lists[0].parents if (found := [x for x in files if x.is_relative_to(top)]))
        folder, usable = _common_folder(near), []
        annotations = Lookup(str(tree.root / folder), [kind.SUFFIX])
        for path in lists:
            entries = [sidecar_names(line, kind.SUFFIX) for line in read_list(tree.root / path)]
            if any(annotations.find(*names) for names in entries) or any(annotations.find_each(entries)):
                usable.append(path)
            else:
                log(f"{path} is not used: none of its images has an annotation file")
        if usable:
            sources[split] = _source(tree, kind, folder, usable)
    return sources


def _loose_sources(tree: Tree, kind: type[SidecarDataset], files: list[Path]) -> dict[str, Source]:
    splits = {folder: split_of(folder) for folder in tree.folders}

    def split(path: Path) -> str:
        return splits[path.parent]

    groups = groupby(sorted(files, key=split), split)
    return {name: _source(tree, kind, _common_folder(list(paths)), []) for name, paths in groups}


def _common_folder(paths: list[Path]) -> Path:
    """The folder that holds these files; where some are in one called Annotations, only those count."""
    folders = {path.parent for path in paths}
    usual = [folder for folder in folders if "annotations" in map(str.lower, folder.parts)]
    return Path(os.path.commonpath(usual or list(folders)))


def _source(tree: Tree, kind: type[SidecarDataset], folder: Path, lists: list[Path]) -> Source:
    first, *more = [str(path) for path in lists] or [""]
    dataset: dict = {"data_root": str(tree.root), "ann_file": first, "ann_subdir": str(folder)}
    dataset |= {"data_prefix": {"sub_data_root": ""}} | ({"more_lists": more} if more else {})
    reader = kind(**dataset, lazy_init=True)
    records, path = list(reader.read_annotations()), Path(first or folder)
    images = tree.images_of(path, [image_names(record) for record in records])
    if images is None and not any(map(reader.stand_in, records)):
        raise _missing_pictures_error(tree, path, image_names(records[0])[0])
    name = f"{path} and {len(more)} more" if more else str(path)
    return Source(name, {"type": kind.__name__, **dataset, "img_subdir": images or ""}, classes_in(records))


def _missing_pictures_error(tree: Tree, source: Path, example: str) -> GBDError:
    return GBDError(f"{tree.root / source}: its pictures, such as {example}, are nowhere in {tree.root}.")
