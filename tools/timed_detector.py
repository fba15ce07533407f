"""A process that holds one detector for `benchmark_deployment.py`: requests come in, and seconds go out, as JSON lines.

It may be importing an earlier release of mmdet-gbd, so each kind of detector imports only what it needs.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

YOLO = "yolo11s"
_YOLO_SHAPE = (480, 640)


def _yolo() -> Callable[[np.ndarray], Any]:
    """Untrained, with Ultralytics' own resizing and NMS. Its predictor would not let us set the number of threads."""
    import torch
    import ultralytics
    from ultralytics.data.augment import LetterBox
    from ultralytics.utils.nms import non_max_suppression
    from ultralytics.utils.ops import scale_boxes

    from mmdet_gbd.deploy.onnx_network import open_session

    if not (file := Path(f"{YOLO}.onnx")).exists():
        torch.manual_seed(0)
        ultralytics.YOLO(f"{YOLO}.yaml").export(format="onnx", imgsz=_YOLO_SHAPE, simplify=False, device="cpu")
    session, fit = open_session(file.read_bytes()), LetterBox(_YOLO_SHAPE)

    def detect(pixels: np.ndarray) -> Any:
        batch = cv2.dnn.blobFromImage(fit(image=pixels), 1 / 255, swapRB=True)
        (found,) = non_max_suppression(torch.from_numpy(session.run(None, {"images": batch})[0]))
        return scale_boxes(_YOLO_SHAPE, found[:, :4], pixels.shape)

    return detect


def _ours(weights: str) -> Any:
    from mmdet_gbd.apis.inference import Detector

    if not weights.endswith(".onnx"):
        from mmdet_gbd.ops.runtime import keep_freed_memory

        keep_freed_memory()  # As the commands do
    return Detector(weights=weights or None, device="cpu")


def _timed(call: Callable[..., Any], *args: Any) -> tuple[Any, np.ndarray]:
    """The result, and the seconds by the clock and of the processor."""
    start = np.array([time.perf_counter(), time.process_time()])
    return call(*args), np.array([time.perf_counter(), time.process_time()]) - start


def _photo(detector: Any, path: str) -> list[float]:
    """An untimed turn keeps the set-up for a new input size out of the figure."""
    detector(pixels := cv2.imread(path))
    return _timed(detector, pixels)[1].tolist()


def _files(detector: Any, *paths: str) -> list[list[float]]:
    """The seconds of all that `detect` does once the model is loaded, and the network's part of them."""
    from mmdet_gbd.apis.detect import detect_files

    find, inside = detector.network.find, np.zeros(2)

    def timed_find(*args: Any) -> Any:
        found, seconds = _timed(find, *args)
        inside[:] += seconds
        return found

    detector.network.find = timed_find
    outcome, whole = _timed(detect_files, detector, paths)
    del detector.network.find
    if outcome.errors:
        raise SystemExit(outcome.errors[0])
    return [whole.tolist(), inside.tolist()]


def main(weights: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the libraries print goes to the log.
    detector = _yolo() if weights == YOLO else _ours(weights)
    requests: dict[str, Callable[..., Any]] = {"photo": _photo, "files": _files}
    for line in sys.stdin:
        request, *paths = json.loads(line)
        print(json.dumps(requests[request](detector, *paths)), file=replies, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
