"""From a PyTorch model to the bytes of an ONNX file that has been checked."""

import mmdet_gbd.compat.ready  # noqa: F401

# isort: split
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmdet_gbd.deploy.agreement import Agreement, photo
from mmdet_gbd.deploy.onnx_file import INPUT, require_onnx
from mmdet_gbd.deploy.onnx_network import open_session
from mmdet_gbd.errors import GBDError
from mmdet_gbd.inference.box_scoring import unscreened_head
from mmdet_gbd.inference.predictor import Predictor
from mmdet_gbd.outputs import check_output

_OTHER_WAY = " To export only its scoring of given boxes, add --given-boxes."
_PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")


class Exported(NamedTuple):
    content: bytes
    agreement: Agreement  # Of ONNX Runtime with PyTorch


def check_export(path: str | Path) -> None:
    """Refuse, before a model is loaded, what would stop `path` from being written."""
    if Path(path).suffix != ".onnx":
        raise GBDError(f"{path}: the name must end in .onnx.")
    check_output(path)
    require_onnx("export")


def has_rpn(detector: Predictor) -> bool:
    return getattr(detector.in_pytorch("exporting").model, "with_rpn", False)


def to_onnx(detector: Predictor, given_boxes: bool = False) -> Exported:
    """The whole detector, or its scoring of given boxes. ONNX Runtime must agree with PyTorch on photos."""
    from mmdet_gbd.deploy.detector_export import export_detector
    from mmdet_gbd.deploy.scorer_export import export_scorer

    if detector.in_pytorch("exporting").device.type != "cpu":
        raise GBDError(f"export traces on the CPU, and the Detector is on {detector.device}. Give it device='cpu'.")
    if given_boxes:
        unscreened_head(detector.model, "exporting the scoring of given boxes")  # Its refusal names the config.
    with _refusing(detector, "exported", "" if given_boxes else _OTHER_WAY):
        model, agreement = (export_scorer if given_boxes else export_detector)(detector)
        return Exported(model.SerializeToString(), agreement)


def to_int8(detector: Predictor, content: bytes, pictures: Sequence[np.ndarray] = ()) -> bytes:
    """Quantise the whole `detector` in `content`. Without `pictures` to calibrate on, its convolutions stay float32."""
    import onnx

    from mmdet_gbd.deploy.quantisation import quantise

    examples = pictures or [photo(name, 640, 480) for name in _PHOTOS]
    with _refusing(detector, "quantised", " Export it without --int8."):
        content = quantise(onnx.load_from_string(content), examples, bool(pictures)).SerializeToString()
        if not all(np.isfinite(values).all() for values in open_session(content).run(None, {INPUT: examples[0]})):
            raise GBDError("its results are then not finite.")
    return content


@contextmanager
def _refusing(detector: Predictor, done: str, advice: str) -> Iterator[None]:
    """The exporter, the checker, the quantiser and the runtime each have errors of their own."""
    try:
        yield
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise GBDError(f"{detector.network.name}: this model cannot be {done}: {cause}.{advice}") from error
