"""Writing a model as an ONNX file."""

import importlib.util
from pathlib import Path

from mmdet_gbd.deploy.agreement import Agreement
from mmdet_gbd.errors import GBDError
from mmdet_gbd.inference.predictor import Predictor
from mmdet_gbd.outputs import check_output, write_output


def export_onnx(detector: Predictor, path: str | Path, given_boxes: bool = False) -> Agreement:
    """Write the model as ONNX, if ONNX Runtime agrees with PyTorch on photos of other sizes than it was traced with."""
    if Path(path).suffix != ".onnx":
        raise GBDError(f"{path}: the name must end in .onnx.")
    check_output(path)
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise GBDError("export needs two more packages. Run: pip install onnx onnxruntime")
    from mmdet_gbd.deploy.detector_export import export_detector
    from mmdet_gbd.deploy.scorer_export import export_scorer

    whole = not given_boxes and getattr(detector.model, "with_rpn", False)
    model, agreement = (export_detector if whole else export_scorer)(detector)
    with write_output(path) as scratch:
        scratch.write_bytes(model.SerializeToString())
    return agreement
