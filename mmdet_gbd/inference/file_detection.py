"""Detecting in one picture or video file, and drawing the result."""

from collections.abc import Callable, Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mmdet_gbd.datasets.images import read_image
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import DiskFullError
from mmdet_gbd.inference.drawing import draw_detections
from mmdet_gbd.inference.media import Video, is_video, video_writer, write_jpeg
from mmdet_gbd.inference.outcome import Outcome
from mmdet_gbd.inference.predictor import Predictor
from mmdet_gbd.inference.results import Detections

_Entries = Generator[list[dict[str, Any]], None, None]
_DrawingPath = Callable[[], Path] | None


def detect_in_file(
    detector: Predictor, path: Path, drawing_path: _DrawingPath, score_thr: float, outcome: Outcome
) -> _Entries:
    """Yield the entries for `predictions.json` of a picture, or of each frame in turn.

    Args:
        drawing_path: gives the path of the drawing, if one is wanted. It is called after the first yield, so that the
            caller can first move an earlier run's drawings away.
        outcome: counts the file as done or as failed. Only a full disk is raised.
    """
    detect = _detect_in_video if is_video(path) else _detect_in_picture
    try:
        yield from detect(detector, path, drawing_path, score_thr)
        outcome.done += 1
    except DiskFullError:
        raise
    except (GBDError, OSError) as error:
        outcome.report(str(error))


def _detect_in_picture(detector: Predictor, path: Path, drawing_path: _DrawingPath, score_thr: float) -> _Entries:
    pixels = read_image(path)
    found = detector.detect(pixels, score_thr, str(path))
    yield _entries(found, file=str(path))
    if drawing_path:
        write_jpeg(drawing_path(), draw_detections(pixels, found))


def _detect_in_video(detector: Predictor, path: Path, drawing_path: _DrawingPath, score_thr: float) -> _Entries:
    video, append = Video(path), None
    with ExitStack() as stack:
        frames = stack.enter_context(tqdm(video, path.name, video.stated_frames or None, leave=False, unit="frame"))
        for number, frame in enumerate(frames):
            found = detector(frame, score_thr)
            yield _entries(found, file=str(path), frame=number)
            if drawing_path:
                append = append or stack.enter_context(video_writer(drawing_path(), video.rate))
                append(draw_detections(frame, found))


def _entries(found: Detections, **origin: Any) -> list[dict[str, Any]]:
    boxes = np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]]).astype(float).round(2)
    return [
        {**origin, "label": name, "score": score, "bbox": box}
        for name, score, box in zip(found.names, found.scores.tolist(), boxes.tolist(), strict=True)
    ]
