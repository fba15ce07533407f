"""The folder that `detect` writes to, which holds one run's results and loses no other file."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from mmdet_gbd.apis.media import drawing_ending, is_drawing
from mmdet_gbd.files import writing
from mmdet_gbd.outputs import first_unused

PREDICTIONS = "predictions.json"


def new_folder(parent: Path, prefix: str = "") -> Path:
    """Make the next of `parent`'s numbered folders."""
    with writing(parent):
        parent.mkdir(exist_ok=True)
        while True:
            numbers = (name.removeprefix(prefix) for name in os.listdir(parent) if name.startswith(prefix))
            last = max((int(number) for number in numbers if number.isdecimal()), default=0)
            with contextlib.suppress(FileExistsError):  # Another run was quicker.
                (folder := parent / f"{prefix}{last + 1}").mkdir()
                return folder


def set_earlier_run_aside(folder: Path, inputs: Sequence[str | Path]) -> Path | None:
    """Move the predictions and drawings in `folder`, other than `inputs`, to a new subfolder, which is returned."""
    spared = {os.path.realpath(path) for path in inputs}
    results = (path for path in _results(folder) if os.path.realpath(path) not in spared)
    if (first := next(results, None)) is None:
        return None
    aside = new_folder(folder, "earlier-")
    for path in itertools.chain([first], results):
        with writing(target := aside / path.relative_to(folder)):
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
        with contextlib.suppress(OSError):  # It stops at the first folder that is not empty, `folder` at the latest.
            os.removedirs(path.parent)
    return aside


def _results(folder: Path) -> Iterator[Path]:
    """The predictions come last, so that a move that was interrupted is finished by the next run."""
    has_run = (folder / PREDICTIONS).is_file()
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if has_run and not _is_apart(Path(parent, name))]
        yield from filter(is_drawing, (Path(parent, name) for name in names))
    if has_run:
        yield folder / PREDICTIONS


def _is_apart(subfolder: Path) -> bool:
    return subfolder.name.startswith((".", "earlier-")) or os.path.lexists(subfolder / PREDICTIONS)


class DrawingNames:
    """Gives each input's drawing a path in `folder` that no file has."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._numbers: dict[Path, Iterator[int]] = {}  # only of names that clash

    def __call__(self, relative: Path) -> Path:
        ending = drawing_ending(relative)
        plain = self._folder / relative.parent / f"{relative.stem}{ending}"
        if not os.path.lexists(plain):
            return plain
        numbers = self._numbers.setdefault(plain, itertools.count(2))
        return first_unused(plain.with_name(f"{relative.stem}-{number}{ending}") for number in numbers)
