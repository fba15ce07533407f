"""The folder that `detect` writes to. An earlier run's results are moved aside, and no file is overwritten."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from mmdet_gbd.inference.media import drawing_ending, is_drawing
from mmdet_gbd.outputs import EARLIER, first_unused, move_aside

PREDICTIONS = "predictions.json"


def set_earlier_run_aside(folder: Path, inputs: Sequence[str | Path]) -> Path | None:
    """Move the predictions and drawings in `folder`, other than `inputs`, to a new subfolder, which is returned."""
    input_paths = {os.path.realpath(path) for path in inputs}
    return move_aside(folder, (path for path in _result_files(folder) if os.path.realpath(path) not in input_paths))


def _result_files(folder: Path) -> Iterator[Path]:
    """The predictions come last, so that a move that was interrupted is finished by the next run."""
    has_run = (folder / PREDICTIONS).is_file()
    for parent, subfolders, names in os.walk(folder):  # Links are not followed: only files in `folder` may move.
        subfolders[:] = [name for name in subfolders if has_run and not _is_outside_run(Path(parent, name))]
        yield from filter(is_drawing, (Path(parent, name) for name in names))
    if has_run:
        yield folder / PREDICTIONS


def _is_outside_run(subfolder: Path) -> bool:
    return subfolder.name.startswith((".", EARLIER)) or os.path.lexists(subfolder / PREDICTIONS)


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
