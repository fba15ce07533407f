"""Detection over files, folders and videos: what `mmdet-gbd detect` does."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from mmdet_gbd.files import writing
from mmdet_gbd.inference.file_detection import detect_in_file
from mmdet_gbd.inference.frames import detectable_frames
from mmdet_gbd.inference.inputs import Inputs
from mmdet_gbd.inference.out_dir import PREDICTIONS, DrawingNames, set_earlier_run_aside
from mmdet_gbd.inference.outcome import Outcome
from mmdet_gbd.inference.predictions import PredictionsFile
from mmdet_gbd.inference.predictor import Predictor, check_threshold
from mmdet_gbd.outputs import new_folder


def detect_files(
    detector: Predictor,
    inputs: Sequence[str | Path],
    out_dir: str | Path | None = None,
    score_thr: float | None = None,
    draw: bool = True,
) -> Outcome:
    """Write `predictions.json` and the drawings to `out_dir`, or else to a new folder in `detections`.

    Results are written as they come. A file that fails is reported and the rest go on; a full disk stops the run.
    """
    score_thr = detector.score_thr if score_thr is None else score_thr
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
        frames = stack.enter_context(closing(detectable_frames(detector, media, score_thr)))
        for first in stack.enter_context(tqdm(frames, "Detecting", media.total, unit="file")):
            source = first[0].source  # `detect_in_file` takes the file's other frames, so each turn starts a file.
            drawing_path = partial(names, source.relative) if draw else None
            with closing(detect_in_file(source, chain([first], frames), drawing_path, outcome)) as batches:
                for entries in batches:
                    if predictions is None:  # Only at the first result, so that a mistyped input moves no earlier run.
                        if aside := set_earlier_run_aside(folder, inputs):
                            tqdm.write(f"The earlier results in {folder} are now in {aside}", sys.stderr)
                        predictions = stack.enter_context(closing(PredictionsFile(outcome.path)))
                    predictions.extend(entries)
                    outcome.found.update(entry["label"] for entry in entries)
    if not outcome.path.exists():
        PredictionsFile(outcome.path).close()
    return outcome
