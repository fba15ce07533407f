"""Pictures and videos as one stream of frames, which is decoded ahead of the model and given to it in batches."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmdet_gbd.datasets.images import read_image
from mmdet_gbd.inference.media import Video, is_video
from mmdet_gbd.inference.pictures import Picture
from mmdet_gbd.inference.predictor import Predictor
from mmdet_gbd.inference.results import Detections

_BATCH_BYTES = 200_000_000  # A batch ends early once its pixels take this much.


@dataclass
class Source:
    """A picture or video file. Once it is `closed`, the stream passes over any frames that it has left."""

    path: Path
    relative: Path  # Its path below the folder that it was found in
    rate: float = 0
    stated_frames: int = 0
    closed: bool = False


class Frame(NamedTuple):
    """A picture, or a frame of a video. One without pixels ends its file: with an `error`, or as a video should."""

    source: Source
    pixels: np.ndarray | None = None
    error: Exception | None = None


Detectable = tuple[Frame, Callable[[], Detections]]


def detectable_frames(
    detector: Predictor, files: Iterable[tuple[Path, Path]], score_thr: float
) -> Generator[Detectable, None, None]:
    """Each frame in order, with a function that gives its detections, or raises what it would have alone."""
    batches = _batches((frame for file in files for frame in _read(Source(*file))), detector)
    with closing(_one_ahead(batches) if detector.batch_size > 1 else batches) as stream:
        for batch in stream:
            together = cache(partial(_detect_together, detector, batch, score_thr))
            for row, frame in enumerate(batch):
                if not frame.source.closed:
                    yield frame, partial(_detections, detector, frame, score_thr, together, row)


def _read(source: Source) -> Iterator[Frame]:
    try:
        if not is_video(source.path):
            yield Frame(source, read_image(source.path))
            return
        video = Video(source.path)
        source.rate, source.stated_frames = video.rate, video.stated_frames
        for pixels in video:
            if source.closed:
                return
            yield Frame(source, pixels)
        yield Frame(source)
    except Exception as error:  # It is raised in its turn, after the frames before it have been dealt with.
        yield Frame(source, error=error)


def _batches(frames: Iterable[Frame], detector: Predictor) -> Generator[list[Frame], None, None]:
    batch: list[Frame] = []
    for frame in frames:
        batch.append(frame)
        size = sum(one.pixels.nbytes for one in batch if one.pixels is not None)
        if len(batch) >= detector.batch_size or size >= _BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


def _one_ahead(batches: Iterator[list[Frame]]) -> Generator[list[Frame], None, None]:
    """A thread decodes the next batch while the caller works on this one."""
    with ThreadPoolExecutor(1, "decoding") as thread:
        coming: Future[list[Frame]] = thread.submit(next, batches, [])
        while batch := coming.result():
            coming = thread.submit(next, batches, [])
            yield batch


def _picture(frame: Frame) -> Picture:
    assert frame.pixels is not None, "the end of a file has nothing to detect in"
    return Picture(frame.pixels, None if is_video(frame.source.path) else str(frame.source.path))


def _detect_together(detector: Predictor, batch: list[Frame], score_thr: float) -> dict[int, Detections]:
    """By row. A batch that fails gives none, so that each frame is tried alone, and only the culprit fails."""
    pictures = {row: _picture(frame) for row, frame in enumerate(batch) if frame.pixels is not None}
    # Tiles can take minutes, for which the pictures before them should not wait to be written.
    pictures = {row: one for row, one in pictures.items() if not detector.needs_tiles(one.pixels)}
    if len(pictures) > 1:
        with suppress(Exception):
            return dict(zip(pictures, detector.detect_batch(list(pictures.values()), score_thr), strict=True))
    return {}


def _detections(
    detector: Predictor, frame: Frame, score_thr: float, together: Callable[[], dict[int, Detections]], row: int
) -> Detections:
    if row in together():
        return together()[row]
    pixels, path = _picture(frame)
    return detector.detect(pixels, score_thr, path)
