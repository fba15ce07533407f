"""YOLO's files: the labels, the class names, and `data.yaml` or Darknet's `obj.data`. Nothing in them is run."""

import re
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from mmdet_gbd.datasets.records import clean_name, keep_parsed, to_number
from mmdet_gbd.datasets.text import read_list, read_text
from mmdet_gbd.errors import GBDError

YAML_SUFFIXES = (".yaml", ".yml")

_NAMES_FILE = re.compile(r".*\.(names|labels)|_?(classes|class_names|labels|names|predefined_classes)\.txt", re.I)
_LABEL_LINE = re.compile(rb"^[^\w\n]*\d[\d.]*([ \t,;]+[-+.\d][-+.\deE]*){4}", re.MULTILINE)
_SEPARATOR = re.compile(r"[\s;]+")
_MARGIN = 1  # Boxes may reach this share of the picture beyond its edge; larger values are pixels.


class Label(NamedTuple):
    """One line: its number, the class's, and x y pairs as shares of the picture: two corners or a polygon's."""

    line: int
    label: int
    points: Sequence[float]


def is_names_file(name: str) -> bool:
    return bool(_NAMES_FILE.fullmatch(name))


@keep_parsed
def read_settings(path: str) -> dict[str, Any]:
    """The entries of a YAML or `.data` file. Every value stays text, so a class called `no` or `007` keeps its name."""
    if not path.lower().endswith(YAML_SUFFIXES):
        pairs = (line.partition("=") for line in read_list(path))
        return {key.strip().lower(): value.strip(" \t\"'") for key, _, value in pairs}
    try:
        content = yaml.load(read_text(path).expandtabs(2).replace("\xa0", " "), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else " ".join(str(error).split())
        raise GBDError(f"{path}: not valid YAML ({cause}).") from error
    return {key.lower(): value for key, value in content.items()} if isinstance(content, dict) else {}


@keep_parsed
def read_names(path: str) -> dict[int, str]:
    """The class names by number, from a YAML file's `names` or a file with one name a line."""
    if not path.lower().endswith(YAML_SUFFIXES):
        return dict(enumerate(map(clean_name, read_list(path))))
    settings = read_settings(path)
    names = settings.get("names")
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        number.isdecimal() and isinstance(name, str) and name.strip() for number, name in names.items()
    ):
        raise GBDError(f"{path}: `names` must be a list such as [cat, dog], or have lines such as `0: cat`.")
    if isinstance(count := settings.get("nc"), str) and count.isdecimal() and int(count) != len(names):
        raise GBDError(f"{path}: nc is {count}, but `names` has {len(names)}. Is a name or a comma missing?")
    return {int(number): clean_name(name) for number, name in names.items()}


def holds_labels(path: str) -> bool:
    """Whether a text file starts as a label file with objects does, and not as a list or a note."""
    with open(path, "rb") as file:
        start = file.read(500).replace(b"\0", b"")  # One in UTF-16 counts too, so that the reader names the cause.
    return bool(_LABEL_LINE.search(start))


@keep_parsed
def read_labels(path: str) -> list[Label]:
    """A file of boxes and polygons. A sixth value, which is a score or a track's number, is passed over."""
    return _read(path, keypoints=False)


@keep_parsed
def read_pose_labels(path: str) -> list[Label]:
    """A file in which keypoints follow each box."""
    return _read(path, keypoints=True)


def _read(path: str, keypoints: bool) -> list[Label]:
    labels = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if fields := _fields(line.partition("#")[0]):
            try:
                labels.append(Label(number, *_read_line(fields[:5] if keypoints else fields)))
            except ValueError as error:
                raise GBDError(f"{path}: line {number}: {error}.") from error
    return labels


def _fields(line: str) -> list[str]:
    """Commas are decimal points if something else separates the values, and otherwise separate them."""
    if "," not in line and ";" not in line:
        return line.split()
    fields = [field.strip(",") for field in _SEPARATOR.split(line) if field.strip(",")]
    if len(fields) >= 5:
        return [field.replace(",", ".") for field in fields]
    return ",".join(fields).split(",") if fields else []


def _read_line(fields: list[str]) -> tuple[int, Sequence[float]]:
    if len(fields) < 5 or (len(fields) > 6 and len(fields) % 2 == 0):
        raise ValueError(
            f"expected a class and `x_centre y_centre width height`, or a class and a polygon's x y pairs, "
            f"but got {' '.join(fields)!r:.80}"
        )
    label = to_number(fields[0], "the class")
    if label < 0 or not label.is_integer():
        raise ValueError(f"the class is {fields[0]}, but must be a whole number from 0")
    values = [to_number(field, "a coordinate") for field in (fields[1:] if len(fields) > 6 else fields[1:5])]
    if min(values) < -_MARGIN or max(values) >= 1 + _MARGIN:
        raise ValueError(
            f"a coordinate is {max(values, key=abs):g}, but YOLO's run from 0 to 1. Divide pixels by the picture's "
            "width and height; for keypoints, give `kpt_shape` in data.yaml"
        )
    if len(values) == 4:
        x, y, width, height = values
        values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    return int(label), array("d", values)  # An array takes a quarter of a list's memory.


def nearest_names_file(folder: Path, root: Path) -> str | None:
    """The list of class names in `folder`, or else in the nearest above it that is within `root`."""
    for above in (folder, *(parent for parent in folder.parents if parent.is_relative_to(root))):
        files = sorted(str(path) for path in above.iterdir() if is_names_file(path.name) and path.name[0] != ".")
        if files := [file for file in files if not holds_labels(file)]:
            own = [file for file in files if Path(file).name.lower() in ("classes.txt", "obj.names")] or files
            if rivals := [file for file in own if read_names(file) != read_names(own[0])]:
                raise GBDError(f"{own[0]} and {rivals[0]} both name the classes, differently. Move one away.")
            return own[0]
    return None
