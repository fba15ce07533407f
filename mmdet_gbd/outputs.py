"""The files that a user asks for. None replaces an input, and what it does replace is kept."""

import filecmp
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import atomic_write, writing

EARLIER = "earlier-"  # With a number, the subfolder that an earlier run moves to


def check_output(path: str | Path, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse, before the work is done, a `path` that is a folder, or one of the `inputs` under any name."""
    if os.path.isdir(path):
        raise GBDError(f"{path}: this is a folder. Name a file.")
    for source in map(os.path.expanduser, inputs):
        if os.path.exists(path) and os.path.exists(source) and os.path.samefile(path, source):
            raise GBDError(f"{path}: this is the input {source}, which would be lost. Choose another name.")


def first_unused(paths: Iterable[Path]) -> Path:
    return next(path for path in paths if not os.path.lexists(path))


@contextmanager
def write_output(path: str | Path) -> Iterator[Path]:
    """As `atomic_write`, but a different file that was at `path` becomes `NAME.earlier-N.SUFFIX`."""
    check_output(path := Path(path))

    def keep_earlier(scratch: Path) -> None:
        if path.exists() and not filecmp.cmp(path, scratch, shallow=False):
            kept = first_unused(path.with_stem(f"{path.stem}.earlier-{number}") for number in itertools.count(1))
            path.rename(kept)
            print(f"The earlier {path} is now {kept}", file=sys.stderr)

    with atomic_write(path, when_whole=keep_earlier) as scratch:
        yield scratch


def new_folder(parent: Path, prefix: str = "") -> Path:
    """Make the next of `parent`'s numbered folders."""
    with writing(parent):
        parent.mkdir(exist_ok=True)
        while True:
            numbers = (name.removeprefix(prefix) for name in os.listdir(parent) if name.startswith(prefix))
            last = max((int(number) for number in numbers if number.isdecimal()), default=0)
            with suppress(FileExistsError):  # Another run took this number first.
                (folder := parent / f"{prefix}{last + 1}").mkdir()
                return folder


def move_aside(folder: Path, paths: Iterable[Path]) -> Path | None:
    """Move `paths`, which are under `folder`, to a new subfolder. It is returned, unless there was nothing to move."""
    aside = None
    for path in paths:
        aside = aside or new_folder(folder, EARLIER)
        with writing(target := aside / path.relative_to(folder)):
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
        with suppress(OSError):  # It stops at the first folder that is not empty, `folder` at the latest.
            os.removedirs(path.parent)
    return aside
