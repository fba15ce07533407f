"""Detection over files, folders and videos: what `mmdet-gbd detect` does."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mmdet_gbd.apis.inference import DEFAULT_SCORE_THR, Detections, Detector, check_threshold
from mmdet_gbd.datasets.images import read_image
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import DiskFullError, writing
from mmdet_gbd.inference.drawing import draw_detections
from mmdet_gbd.inference.inputs import Inputs
from mmdet_gbd.inference.media import Video, is_video, video_writer, write_jpeg
from mmdet_gbd.inference.out_dir import PREDICTIONS, DrawingNames, set_earlier_run_aside
from mmdet_gbd.inference.predictions import PredictionsFile
from mmdet_gbd.outputs import new_folder

_Results = Generator[list[dict[str, Any]], None, None]  # the entries of a picture, or of each frame in turn
_Target = Callable[[], Path] | None  # names the drawing, which must wait until an earlier run's are out of the way
_KINDS_LISTED = 8


@dataclass
class Outcome:
    """What a run did.

    Attributes:
        path: its `predictions.json`.
        done: the number of whole files.
        errors: a message for each file that failed.
        found: the number of detections of each class.
        passed_over: the number of other files in the folders, by kind.
    """

    path: Path
    done: int = 0
    errors: list[str] = field(default_factory=list)
    found: Counter[str] = field(default_factory=Counter)
    passed_over: Counter[str] = field(default_factory=Counter)

    def report(self, message: str) -> None:
        self.errors.append(message)
        tqdm.write(f"error: {message}", sys.stderr)

    @property
    def predictions(self) -> list[dict[str, Any]]:
        """The run's entries, read from `path`."""
        return json.loads(self.path.read_bytes()) if self.found else []

    def tally(self) -> str:
        """How many of each class were found, such as `car: 7, person: 1`."""
        return _listed(self.found)

    def __str__(self) -> str:
        text = f"Files done: {self.done:,}. Failed: {len(self.errors):,}."
        if self.passed_over:
            text += f" Passed over: {self.passed_over.total():,} ({_listed(self.passed_over, _KINDS_LISTED)})."
        return f"{text} Detections: {self.found.total():,}, in {self.path}" if self.done or self.found else text


def _listed(counts: Counter[str], most: int | None = None) -> str:
    parts = [f"{name}: {count:,}" for name, count in counts.most_common(most)]
    return ", ".join(parts + ["..."] * (len(parts) < len(counts)))


def detect_files(
    detector: Detector,
    inputs: Sequence[str | Path],
    out_dir: str | Path | None = None,
    score_thr: float = DEFAULT_SCORE_THR,
    draw: bool = True,
) -> Outcome:
    """Write `predictions.json` and the drawings to `out_dir`, or else to a new folder in `detections`.

    Results are written as they come. A file that fails is reported and the rest go on; a full disk stops the run.
    """
    check_threshold(score_thr)
    folder = new_folder(Path("detections")) if out_dir is None else Path(out_dir)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    media = Inputs(inputs)
    outcome = Outcome(folder / PREDICTIONS, passed_over=media.passed_over)
    for problem in media.problems:
        outcome.report(problem)
    names = DrawingNames(folder)

    with ExitStack() as stack:
        predictions = None
        for path, relative in stack.enter_context(tqdm(media, "Detecting", media.total, unit="file")):
            detect = _detect_in_video if is_video(path) else _detect_in_picture
            results = detect(detector, path, partial(names, relative) if draw else None, score_thr)
            with closing(_reported(results, outcome)) as batches:
                for entries in batches:
                    if predictions is None:  # Not sooner, so that a mistyped name leaves an earlier run in place.
                        if aside := set_earlier_run_aside(folder, inputs):
                            tqdm.write(f"The earlier results in {folder} are now in {aside}", sys.stderr)
                        predictions = stack.enter_context(closing(PredictionsFile(outcome.path)))
                    predictions.extend(entries)
                    outcome.found.update(entry["label"] for entry in entries)
    if not outcome.path.exists():
        PredictionsFile(outcome.path).close()
    return outcome


def _reported(results: _Results, outcome: Outcome) -> _Results:
    """Count the file as done or as failed. The errors of whoever stores the results do not come through here."""
    try:
        yield from results
        outcome.done += 1
    except DiskFullError:
        raise
    except (GBDError, OSError) as error:
        outcome.report(str(error))


def _detect_in_picture(detector: Detector, path: Path, target: _Target, score_thr: float) -> _Results:
    pixels = read_image(path)
    found = detector.detect(pixels, score_thr, str(path))
    yield _entries(found, file=str(path))
    if target:
        write_jpeg(target(), draw_detections(pixels, found))


def _detect_in_video(detector: Detector, path: Path, target: _Target, score_thr: float) -> _Results:
    video, append = Video(path), None
    with ExitStack() as stack:
        frames = stack.enter_context(tqdm(video, path.name, video.stated_frames or None, leave=False, unit="frame"))
        for number, frame in enumerate(frames):
            found = detector(frame, score_thr)
            yield _entries(found, file=str(path), frame=number)
            if target:
                append = append or stack.enter_context(video_writer(target(), video.rate))
                append(draw_detections(frame, found))


def _entries(found: Detections, **origin: Any) -> list[dict[str, Any]]:
    boxes = np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]]).astype(float).round(2)
    return [
        {**origin, "label": name, "score": score, "bbox": box}
        for name, score, box in zip(found.names, found.scores.tolist(), boxes.tolist(), strict=True)
    ]
