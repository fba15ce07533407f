"""Detection over files, folders and videos: what `mmdet-gbd detect` does."""

import contextlib
import json
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mmdet_gbd.apis.drawing import draw_detections
from mmdet_gbd.apis.inference import DEFAULT_SCORE_THR, Detections, Detector, check_threshold
from mmdet_gbd.apis.media import Video, find_media, is_video, video_writer, write_jpeg
from mmdet_gbd.datasets.images import read_image
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import atomic_write


@dataclass
class Outcome:
    """`predictions` are the entries of the file at `path`, `done` counts whole files, and `errors` are messages."""

    path: Path
    predictions: list[dict[str, Any]] = field(default_factory=list)
    done: int = 0
    errors: list[str] = field(default_factory=list)

    def report(self, message: str) -> None:
        self.errors.append(message)
        tqdm.write(f"error: {message}", sys.stderr)

    def add(self, found: Detections, **origin: Any) -> None:
        boxes = np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]]).astype(float).round(2)
        self.predictions += [
            {**origin, "label": name, "score": score, "bbox": box}
            for name, score, box in zip(found.names, found.scores.tolist(), boxes.tolist(), strict=True)
        ]

    @property
    def has_results(self) -> bool:
        return bool(self.done or self.predictions)

    def save(self) -> None:
        with atomic_write(self.path) as scratch:
            scratch.write_text("[" + ",\n ".join(map(json.dumps, self.predictions)) + "]\n")

    def tally(self) -> str:
        """How many of each class were found, such as `car: 7, person: 1`."""
        counts = Counter(entry["label"] for entry in self.predictions)
        return ", ".join(f"{name}: {count:,}" for name, count in counts.most_common())

    def __str__(self) -> str:
        counts = f"Files done: {self.done:,}. Failed: {len(self.errors):,}."
        return f"{counts} Detections: {len(self.predictions):,}, in {self.path}" if self.has_results else counts


def detect_files(
    detector: Detector,
    inputs: Sequence[str | Path],
    out_dir: str | Path | None = None,
    score_thr: float = DEFAULT_SCORE_THR,
    draw: bool = True,
) -> Outcome:
    """Write `predictions.json` and the drawings to `out_dir`, or else to a new folder in `detections`.

    A file that fails is reported and the rest go on. If the run is interrupted, the predictions so far are written.
    """
    check_threshold(score_thr)
    out_dir = _new_folder(Path("detections")) if out_dir is None else out_dir
    Path(out_dir).mkdir(parents=True, exist_ok=True)
    outcome = Outcome(Path(out_dir) / "predictions.json")
    media = find_media(inputs, Path(out_dir), outcome.report)
    try:
        for path, target in tqdm(media.items(), "Detecting", unit="file"):
            try:
                run = _detect_in_video if is_video(path) else _detect_in_picture
                run(detector, path, target if draw else None, score_thr, outcome)
                outcome.done += 1
            except (GBDError, OSError) as error:
                outcome.report(str(error))
    finally:
        if outcome.has_results or not outcome.path.exists():  # A mistyped name costs no earlier run.
            outcome.save()
    return outcome


def _new_folder(parent: Path) -> Path:
    """A numbered one, so that no run replaces another's results."""
    parent.mkdir(exist_ok=True)
    while True:
        last = max((int(path.name) for path in parent.iterdir() if path.name.isdecimal()), default=0)
        with contextlib.suppress(FileExistsError):  # Another run was quicker.
            (folder := parent / str(last + 1)).mkdir()
            return folder


def _detect_in_picture(detector: Detector, path: Path, target: Path | None, score_thr: float, into: Outcome) -> None:
    pixels = read_image(path)
    found = detector.detect(pixels, score_thr, str(path))
    into.add(found, file=str(path))
    if target:
        write_jpeg(target, draw_detections(pixels, found))


def _detect_in_video(detector: Detector, path: Path, target: Path | None, score_thr: float, into: Outcome) -> None:
    video = Video(path)
    with video_writer(target or Path(), video.rate) as append:
        for number, frame in enumerate(tqdm(video, path.name, video.stated_frames or None, leave=False, unit="frame")):
            found = detector(frame, score_thr)
            into.add(found, file=str(path), frame=number)
            if target:
                append(draw_detections(frame, found))
