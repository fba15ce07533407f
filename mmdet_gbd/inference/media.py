"""The videos that `detect` reads, and the drawings that it writes."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmdet_gbd.datasets.images import MAX_PIXELS
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import atomic_write, scratch_file, writing

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv")
_DRAWING_MARK = ".detected"  # So that a drawing never replaces a user's picture, or is taken for an input.
_UNWRITABLE = "OpenCV cannot write this video. --no-draw gives the predictions alone."


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def drawing_ending(source: Path) -> str:
    return f"{_DRAWING_MARK}{'.mp4' if is_video(source) else '.jpg'}"


def is_drawing(path: Path) -> bool:
    return path.name.endswith(drawing_ending(path))


def write_jpeg(path: Path, pixels: np.ndarray) -> None:
    encoded, content = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])
    if not encoded:
        raise GBDError(f"{path}: a JPEG cannot hold {pixels.shape[1]}x{pixels.shape[0]} pixels.")
    with atomic_write(path, durable=False) as scratch:  # An fsync for each drawing would slow a fast model down.
        scratch.write_bytes(content.tobytes())


class Video:
    """Iterating gives the BGR frames, upright, and then fails if the file ended well before its stated length."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise GBDError(f"{path}: no such file.")
        self.path = path
        self._capture = cv2.VideoCapture(_opencv_path(path), cv2.CAP_FFMPEG)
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
    """Yield a function that appends a frame.

    However the block ends, the frames so far become a playable file at `path`, or else an error leaves none there.
    """
    writer, count = cv2.VideoWriter(), 0

    def append(frame: np.ndarray) -> None:
        nonlocal count
        # MPEG-4 refuses a rate whose fraction needs more than 16 bits.
        settings = cv2.VideoWriter.fourcc(*"mp4v"), round(rate, 2), frame.shape[1::-1]
        with _quiet_opencv():
            opened = writer.isOpened() or writer.open(_opencv_path(scratch), cv2.CAP_FFMPEG, *settings)
            written = opened and writer.write(frame) is not False  # OpenCV 4 gives None, whatever happened.
        if not written:
            count = 0
            _raise_if_disk_full(scratch, path)
            raise GBDError(f"{path}: {_UNWRITABLE}")
        count += 1

    with scratch_file(path, ending=path.suffix) as scratch:
        try:
            yield append
        finally:
            writer.release()
            if count:
                _raise_if_disk_full(scratch, path)
                if not _is_playable(scratch):
                    raise GBDError(f"{path}: {_UNWRITABLE}")
                with writing(path):
                    scratch.replace(path)


def _raise_if_disk_full(scratch: Path, path: Path) -> None:
    """OpenCV does not say why a write failed, so try to append to its file and let the system give the reason."""
    with writing(path):
        with scratch.open("ab") as file:
            size = file.tell()
            file.write(bytes(4096))
        os.truncate(scratch, size)


def _is_playable(path: Path) -> bool:
    """Whether the file is whole: an MP4 cannot be opened without its index, which FFmpeg writes last."""
    return cv2.VideoCapture(_opencv_path(path), cv2.CAP_FFMPEG).grab()


@contextmanager
def _quiet_opencv() -> Iterator[None]:
    log: Any = getattr(cv2.utils, "logging", cv2)  # The two functions moved in the course of OpenCV 4.
    level = log.getLogLevel()
    log.setLogLevel(0)
    try:
        yield
    finally:
        log.setLogLevel(level)


def _opencv_path(path: Path) -> str:
    """The path made absolute, so that FFmpeg cannot take it for a URL. One that is not UTF-8 would crash OpenCV."""
    try:
        return os.path.abspath(path).encode().decode()
    except UnicodeError as error:
        raise GBDError(f"{str(path)!a}: OpenCV cannot open a video whose path is not valid UTF-8.") from error
