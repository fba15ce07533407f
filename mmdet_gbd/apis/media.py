"""The files that `detect` reads and writes."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from mmdet_gbd.datasets.images import IMAGE_SUFFIXES, MAX_PIXELS
from mmdet_gbd.errors import GBDError

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv")
_UNREADABLE_SUFFIXES = (".heic", ".heif", ".avif", ".gif")  # Taken from folders, so as to be reported and not missed.
_MARK = ".detected"  # In every drawing's name, so that none replaces a user's picture or is taken for one.


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def find_media(inputs: Sequence[str | Path], out_dir: Path, report: Callable[[str], None]) -> dict[Path, Path]:
    """Each picture and video among the inputs or in their folders, once, with a path of its own for its drawing."""
    found: dict[str, tuple[Path, Path]] = {}
    for given in map(Path, inputs):
        if given.is_dir():
            files = {path: path.relative_to(given) for path in _walk(given, report)}
            if not files:
                report(f"{given}: the folder has no pictures or videos.")
        else:
            files = {given: Path(given.name)}
        for path, relative in files.items():
            found.setdefault(os.path.abspath(path), (path, relative))

    taken = {os.path.realpath(path).casefold() for path in found}
    numbers: dict[str, Iterator[int]] = {}
    targets = {}
    for path, relative in found.values():
        stem, ending = out_dir / relative.parent / relative.stem, f"{_MARK}{'.mp4' if is_video(path) else '.jpg'}"
        for number in numbers.setdefault(f"{stem}{ending}", itertools.count(1)):
            targets[path] = Path(f"{stem}-{number}{ending}" if number > 1 else f"{stem}{ending}")
            if (key := os.path.realpath(targets[path]).casefold()) not in taken:
                taken.add(key)
                break
    return targets


def _walk(root: Path, report: Callable[[str], None]) -> Iterator[Path]:
    visited = set()
    listing = os.walk(root, onerror=lambda error: report(f"{error.filename}: {error.strerror}."), followlinks=True)
    for folder, subfolders, names in listing:
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            known = path.suffix.lower() in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, *_UNREADABLE_SUFFIXES)
            if known and not path.stem.endswith(_MARK):
                yield path


def write_jpeg(path: Path, pixels: np.ndarray) -> None:
    encoded, content = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])
    if not encoded:
        raise GBDError(f"{path}: a JPEG cannot hold {pixels.shape[1]}x{pixels.shape[0]} pixels.")
    _make_room(path)  # Not `atomic_write`: waiting for the disk would take longer than a GPU does.
    path.write_bytes(content.tobytes())


def _make_room(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # It might be a link to another file.


class Video:
    """Iterating gives the BGR frames, upright, and then fails if the file ended well before its stated length."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise GBDError(f"{path}: no such file.")
        self.path = path
        self._capture = cv2.VideoCapture(_for_opencv(path), cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            raise GBDError(f"{path}: not a readable video.")
        if self._capture.get(cv2.CAP_PROP_FRAME_WIDTH) * self._capture.get(cv2.CAP_PROP_FRAME_HEIGHT) > MAX_PIXELS:
            raise GBDError(f"{path}: the frames are over the limit of {MAX_PIXELS // 10**6} megapixels.")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self.rate = self._capture.get(cv2.CAP_PROP_FPS) or 25.0
        self.stated_frames = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    def __iter__(self) -> Iterator[np.ndarray]:
        count, seconds = 0, 0.0
        while (frame := self._capture.read()[1]) is not None:
            count, seconds = count + 1, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield frame
        # Some formats state only a duration, and the rate may vary, so the time reached counts as well.
        if not count or max(count, seconds * self.rate + 1) < 0.9 * self.stated_frames - 1:
            raise GBDError(f"{self.path}: damaged or cut short: {count} of {self.stated_frames} frames could be read.")


@contextmanager
def video_writer(path: Path, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends a frame. However the block ends, the frames so far are a playable file."""
    writer = cv2.VideoWriter()

    def append(frame: np.ndarray) -> None:
        if not writer.isOpened():
            _make_room(path)
            # MPEG-4 refuses a rate whose fraction needs more than 16 bits.
            settings = cv2.VideoWriter.fourcc(*"mp4v"), round(rate, 2), frame.shape[1::-1]
            if not writer.open(_for_opencv(path), cv2.CAP_FFMPEG, *settings):
                raise GBDError(f"{path}: OpenCV cannot write this video. --no-draw gives the predictions alone.")
        writer.write(frame)

    try:
        yield append
    finally:
        writer.release()


def _for_opencv(path: Path) -> str:
    """An absolute path, which FFmpeg cannot take for a URL, in text that does not crash OpenCV."""
    try:
        return os.path.abspath(path).encode().decode()
    except UnicodeError as error:
        raise GBDError(f"{str(path)!a}: OpenCV cannot open a video whose path is not valid UTF-8.") from error
