"""Detecting in one picture or video file, and drawing the result."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import DiskFullError
from mmdet_gbd.inference.drawing import draw_detections
from mmdet_gbd.inference.frames import Detectable, Source
from mmdet_gbd.inference.media import is_video, video_writer, write_jpeg
from mmdet_gbd.inference.outcome import Outcome
from mmdet_gbd.inference.results import Detections
from mmdet_gbd.inference.run_lengths import run_lengths

_Entries = Generator[list[dict[str, Any]], None, None]
_DrawingPath = Callable[[], Path] | None
_Results = Iterator[tuple[np.ndarray, Detections]]


def detect_in_file(
    source: Source, frames: Iterable[Detectable], drawing_path: _DrawingPath, outcome: Outcome
) -> _Entries:
    """Yield the entries for `predictions.json` of a picture, or of each frame in turn.

    Args:
        frames: the stream, from this file's first frame on. No later file's is taken from it.
        drawing_path: gives the path of the drawing, if one is wanted. It is called after the first yield, so that the
            caller can first move an earlier run's drawings away.
        outcome: counts the file as done or as failed. Only a full disk is raised.
    """
    detect = _detect_in_video if is_video(source.path) else _detect_in_picture
    try:
        yield from detect(source, _results(frames), drawing_path)
        outcome.done += 1
    except DiskFullError:
        raise
    except (GBDError, OSError) as error:
        outcome.report(str(error))
    finally:
        source.closed = True


def _results(frames: Iterable[Detectable]) -> _Results:
    for frame, detections in frames:
        if frame.error:
            raise frame.error
        if frame.pixels is None:
            return
        yield frame.pixels, detections()


def _detect_in_picture(source: Source, results: _Results, drawing_path: _DrawingPath) -> _Entries:
    pixels, found = next(results)
    yield _entries(found, file=str(source.path))
    if drawing_path:
        write_jpeg(drawing_path(), draw_detections(pixels, found))


def _detect_in_video(source: Source, results: _Results, drawing_path: _DrawingPath) -> _Entries:
    append = None
    with ExitStack() as stack:
        bar = tqdm(results, source.path.name, source.stated_frames or None, leave=False, unit="frame")
        for number, (pixels, found) in enumerate(stack.enter_context(bar)):
            yield _entries(found, file=str(source.path), frame=number)
            if drawing_path:
                append = append or stack.enter_context(video_writer(drawing_path(), source.rate))
                append(draw_detections(pixels, found))


def _entries(found: Detections, **origin: Any) -> list[dict[str, Any]]:
    boxes = np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]]).astype(float).round(2)
    entries = [
        {**origin, "label": name, "score": score, "bbox": box}
        for name, score, box in zip(found.names, found.scores.tolist(), boxes.tolist(), strict=True)
    ]
    if found.masks is not None:
        for row, entry in enumerate(entries):
            entry["segmentation"] = run_lengths(found.masks, row)
    return entries
