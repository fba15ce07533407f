"""A whole detector as an ONNX model that has been checked against PyTorch on a photo.

D detections. Boxes are x1 y1 x2 y2.
"""

from collections.abc import Sequence

import numpy as np
import onnx
import torch
from onnx import TensorProto

from mmdet_gbd.datasets.fitted import input_size
from mmdet_gbd.deploy.agreement import Agreement, compare_detections, photo
from mmdet_gbd.deploy.description import Description
from mmdet_gbd.deploy.graphs import DetectorGraph, Resize
from mmdet_gbd.deploy.onnx_network import open_session
from mmdet_gbd.deploy.tracing import IMAGE, Signature, trace
from mmdet_gbd.errors import GBDError
from mmdet_gbd.inference.pictures import Picture
from mmdet_gbd.inference.predictor import Predictor
from mmdet_gbd.tiling import Found

_INPUTS: Signature = {"image": IMAGE, "score_thr": (TensorProto.FLOAT, [])}
_OUTPUTS: Signature = {
    "boxes": (TensorProto.FLOAT, ["detections", 4]),
    "scores": (TensorProto.FLOAT, ["detections"]),
    "labels": (TensorProto.INT64, ["detections"]),
    "masks": (TensorProto.BOOL, ["detections", "height", "width"]),
}
_AS_IF_RESIZED = Resize((1024, 768), keep_ratio=True)


def export_detector(detector: Predictor) -> tuple[onnx.ModelProto, Agreement]:
    """The model with its description, and how closely ONNX Runtime follows PyTorch."""
    graph = DetectorGraph(detector.model)
    example, *others = _photos(graph.resize or _AS_IF_RESIZED)
    threshold = _threshold_that_finds(detector, (example, others[0]))
    outputs = {name: _OUTPUTS[name] for name in graph.outputs}
    model = trace(graph, (torch.from_numpy(example), torch.tensor(threshold, dtype=torch.float32)), _INPUTS, outputs)

    session, differences = open_session(model.SerializeToString()), []
    for picture in others:
        found = Found(*session.run(None, {"image": picture, "score_thr": np.array(threshold, np.float32)}))
        differences.append(compare_detections(found, _detect(detector, picture, threshold)))

    # The threshold was an input only so that the trace and the check have something to find.
    model.graph.input.pop()
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(graph.rcnn_cfg.score_thr), "score_thr"))
    description = Description(detector.classes, detector.model.score_thr, detector.tile, input_size(detector.model.cfg))
    onnx.helper.set_model_props(model, description.to_metadata())
    return model, Agreement(*map(max, *differences))


def _photos(resize: Resize) -> list[np.ndarray]:
    """A wide photo to trace with, and a tall one and a strip to check with, each of a size that `resize` gives.

    The first fills the input, so that each level of the RPN has as many anchors as it ever will. The others are twice
    as large, by repeating their pixels. That leaves nothing to round in resizing, where OpenCV and ONNX differ.
    """
    short, long = sorted(resize.scale)
    sizes = (
        [(long, short), (short * 6 // 7, long), (long, max(1, short // 6))] if resize.keep_ratio else [resize.scale] * 3
    )
    first, *others = (photo(name, *size) for name, size in zip(("coffee", "astronaut", "chelsea"), sizes, strict=True))
    return [first, *(one.repeat(2, axis=0).repeat(2, axis=1) for one in others)]


def _threshold_that_finds(detector: Predictor, pictures: Sequence[np.ndarray]) -> float:
    """The config's score threshold, or a lower one if that leaves one of the pictures without detections."""
    usual = detector.model.roi_head.test_cfg.score_thr
    for threshold in (usual, usual / 100, -1):
        if all(len(_detect(detector, picture, threshold).scores) for picture in pictures):
            return threshold
    raise GBDError("it finds nothing in a photo at any threshold. Its weights may not be finite.")


def _detect(detector: Predictor, picture: np.ndarray, threshold: float) -> Found:
    """PyTorch's detections in the picture as a whole, with `threshold` in place of the config's."""
    cfg = detector.model.roi_head.test_cfg
    before, cfg.score_thr = cfg.score_thr, threshold
    try:
        return detector.network.find([Picture(picture)], 0)[0]
    finally:
        cfg.score_thr = before
