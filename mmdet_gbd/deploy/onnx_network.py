"""Running an exported detector in ONNX Runtime, on the CPU. It needs no PyTorch.

D detections.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mmdet_gbd.deploy.onnx_file import INPUT, OUTPUTS, read_onnx
from mmdet_gbd.errors import GBDError, describe
from mmdet_gbd.inference.pictures import Picture
from mmdet_gbd.tiling import Found

_FATAL_ONLY = 4  # ONNX Runtime would also print each error that it raises.


class OnnxNetwork:
    """The `Network` in the file `name`."""

    batch_size = 1

    def __init__(self, name: str) -> None:
        file = read_onnx(name)
        self.name, about = name, file.description
        self.classes, self.score_thr = about.classes, about.score_thr
        self.tile, self.input_size = about.tile, about.input_size
        self.outputs = OUTPUTS if file.has_masks else OUTPUTS[:3]
        try:
            self._session = open_session(file.content)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise GBDError(f"{name}: ONNX Runtime cannot load it: {describe(error)}.") from error

    def find(self, pictures: Sequence[Picture], score_thr: float) -> list[Found]:
        return [self._find_in(picture, score_thr) for picture in pictures]

    def _find_in(self, picture: Picture, score_thr: float) -> Found:
        failed = f"{picture.path or 'The picture'}: {self.name}"
        try:
            arrays = self._session.run(self.outputs, {INPUT: picture.pixels})
        except Exception as error:
            raise GBDError(f"{failed} fails on it: {describe(error)}.") from error
        if problem := _problem(arrays, len(self.classes), picture.pixels.shape[:2]):
            raise GBDError(f"{failed} is damaged: it gives {problem}.")
        scores = arrays[1]
        rows = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= score_thr)]
        return Found(*(array[rows] for array in arrays))


def open_session(content: bytes) -> Any:
    """An ONNX Runtime session on the CPU, with `thread_count` threads."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.load_model_format", "ONNX")  # The bytes must not pass as another format.
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"], enable_fallback=False)


def thread_count() -> int:
    """As PyTorch chooses. ONNX Runtime's own choice heeds neither the variable nor the limits of a container."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return min(int(asked), os.cpu_count() or 1)
    import joblib

    return joblib.cpu_count(only_physical_cores=True)


def refuse_options(name: object, device: object, given: Mapping[str, object]) -> None:
    """Stop at a `device` other than the CPU, and at any of the PyTorch options in `given` that is set."""
    if device is not None and str(device) != "cpu":
        raise GBDError(f"{name}: an exported detector runs on the CPU. For --device {device}, use the PyTorch weights.")
    if unused := [option for option, value in given.items() if value]:
        raise GBDError(f"{name}: its model and settings were fixed by `export`, so leave out {' and '.join(unused)}.")


def _problem(arrays: Sequence[Any], classes: int, size: tuple[int, ...]) -> str | None:
    """What is wrong with the graph's outputs for a picture of `size`, if anything."""
    if not all(isinstance(array, np.ndarray) for array in arrays):
        return "outputs that are not tensors"
    boxes, scores, labels, *_ = arrays
    count = scores.size
    expected = (("float32", (count, 4)), ("float32", (count,)), ("int64", (count,)), ("bool", (count, *size)))
    for name, array, (dtype, shape) in zip(OUTPUTS, arrays, expected, strict=False):
        if (array.dtype, array.shape) != (dtype, shape):
            return f"`{name}` as {array.dtype} {array.shape}, and not {dtype} {shape}"
    if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        return "boxes or scores that are not finite"
    return None if ((labels >= 0) & (labels < classes)).all() else f"a label that is none of its {classes} classes"
