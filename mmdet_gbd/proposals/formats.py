"""Other tools' proposal files. Nothing in them can run code."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from mmdet_gbd.datasets.proposal_file import mmdet3_key, read_mmdet3, read_pickle, reading
from mmdet_gbd.errors import GBDError
from mmdet_gbd.outputs import write_output
from mmdet_gbd.proposals.boxes import rank_scores, ranked_boxes

Images = Sequence[Mapping[str, Any]]  # MMDetection's records of images, with `img_path` and `img_id`
Found = list[np.ndarray | None]  # for each of those, its ranked boxes if the file has them

_XYXY, _YXYX = [0, 1, 2, 3], [1, 0, 3, 2]


def _mmdet3(path: Path, images: Images) -> Found:
    paths = [image["img_path"] for image in images]
    return [
        None if entry is None else ranked_entry(entry, path, image)
        for image, entry in zip(paths, read_mmdet3(path, paths), strict=True)
    ]


def ranked_entry(entry: Mapping[str, Any], path: str | Path, image_path: str) -> np.ndarray:
    """The checked boxes, best first, of one image's entry in the MMDetection 3 file `path`."""
    return ranked_boxes(entry["bboxes"], entry.get("scores"), origin=f"{path}, {mmdet3_key(image_path)}")


def _mmdet2(path: Path, images: Images) -> Found:
    entries = read_pickle(path)
    if not isinstance(entries, list):
        raise TypeError(f"expected a list, found a {type(entries).__name__}")
    if len(entries) != len(images):
        raise GBDError(
            f"{path}: it lists {len(entries):,} images and the dataset {len(images):,}. This format names no images, "
            "so give one file for each dataset, in order; --splits chooses the datasets."
        )
    return [ranked_boxes(boxes, origin=f"{path}, entry {index}") for index, boxes in enumerate(entries)]


def _rows(names: Sequence[Any], images: Images, key: str = "img_path") -> list[int | None]:
    """Where each image stands in a list of file names without suffix, or of image ids."""
    rows = {str(name): row for row, name in enumerate(names)}
    return [rows.get(Path(image[key]).stem if key == "img_path" else str(image.get(key))) for image in images]


def _detectron2(path: Path, images: Images) -> Found:
    data = read_pickle(path)
    mode = data.get("bbox_mode", 0)
    if mode not in (0, 1):
        raise GBDError(f"{path}: bbox_mode is {mode}; only XYXY_ABS (0) and XYWH_ABS (1) can be imported.")
    # Detectron 1 had other names for two of the lists.
    ids, scores = data.get("ids", data.get("indexes")), data.get("objectness_logits", data.get("scores"))

    def read(row: int) -> np.ndarray:
        boxes = ranked_boxes(data["boxes"][row], scores[row], origin=f"{path}, image {ids[row]}")
        return from_xywh(boxes) if mode else boxes

    rows = min(_rows(ids, images, "img_id"), _rows(ids, images), key=lambda found: found.count(None))
    return [None if row is None else read(row) for row in rows]


def from_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def _read_mat(path: Path) -> dict[str, Any]:
    try:
        return scipy.io.loadmat(path)
    except NotImplementedError as error:
        raise GBDError(f"{path}: a MATLAB 7.3 file. Save it again with `save -v7`.") from error


def _selective_search(path: Path, images: Images) -> Found:
    data = _read_mat(path)
    names, boxes = [name.item() for name in data["images"].ravel()], data["boxes"].ravel()
    return [
        None if row is None else ranked_boxes(boxes[row], origin=f"{path}, {names[row]}")[:, _YXYX] - 1
        for row in _rows(names, images)
    ]


def _one_mat_an_image(columns: list[int], first_pixel: int) -> Callable[[Path, Images], Found]:
    def read_one(path: Path) -> np.ndarray:
        with reading(path, "a .mat file with `boxes`"):
            data = _read_mat(path)
            return ranked_boxes(data["boxes"], data.get("scores"), origin=str(path))[:, columns] - first_pixel

    def read(folder: Path, images: Images) -> Found:
        if not folder.is_dir():
            raise GBDError(f"{folder}: this format has one .mat file an image, so name their folder.")
        files: dict[str, list[Path]] = {}
        for path in sorted(folder.rglob("*.mat")):
            files.setdefault(path.stem.removesuffix("_boxes"), []).append(path)
        matches = [files.get(Path(image["img_path"]).stem, []) for image in images]
        if twins := next((paths for paths in matches if len(paths) > 1), None):
            raise GBDError(f"{twins[0]} and {twins[1]} are named after the same image. Import one folder at a time.")
        return [read_one(paths[0]) if paths else None for paths in matches]

    return read


_READERS = {
    "mmdet3": _mmdet3,
    "mmdet2": _mmdet2,
    "detectron2": _detectron2,
    "selective-search": _selective_search,
    "mcg": _one_mat_an_image(_YXYX, 1),
    "gbd": _one_mat_an_image(_XYXY, 1),
    "fast-rcnn": _one_mat_an_image(_XYXY, 0),
}


def read_proposals(path: str | Path, file_format: str, images: Images) -> Found:
    """Each image's ranked boxes in our coordinates, or None where the file or folder lacks the image."""
    if file_format not in _READERS:
        raise GBDError(f"{path}: name its format, one of {', '.join(_READERS)}.")
    if not Path(path).exists():
        raise GBDError(f"{path}: no such proposal file.")
    with reading(Path(path), f"{file_format} proposals"):
        return _READERS[file_format](Path(path), images)


def write_mmdet3(path: Path, image_paths: Sequence[str], boxes: Sequence[np.ndarray]) -> None:
    """Write a file for a dataset's `proposal_file`."""
    entries = {
        mmdet3_key(image): {"bboxes": np.array(ranked), "scores": rank_scores(len(ranked))}
        for image, ranked in zip(image_paths, boxes, strict=True)
    }
    if len(entries) < len(set(image_paths)):
        raise GBDError(f"{path}: this format names images by folder and file, and two images share both.")
    with write_output(path) as scratch, scratch.open("wb") as file:
        pickle.dump(entries, file, protocol=4)
