"""The scoring of given boxes as an ONNX model that has been checked against PyTorch on a photo."""

import json

import onnx
import torch
from mmdet.utils import get_test_pipeline_cfg
from onnx import TensorProto
from torch import Tensor

from mmdet_gbd.datasets.configs import find_steps
from mmdet_gbd.deploy.agreement import Agreement, compare_regions, photo
from mmdet_gbd.deploy.graphs import BoxScoringGraph
from mmdet_gbd.deploy.onnx_network import open_session
from mmdet_gbd.deploy.traceable import traceable_copy
from mmdet_gbd.deploy.tracing import IMAGE, Signature, trace
from mmdet_gbd.errors import GBDError
from mmdet_gbd.inference.predictor import Predictor

_INPUTS: Signature = {"image": IMAGE, "boxes": (TensorProto.FLOAT, ["regions", 4])}
_TEST_SETTINGS = ("objectness_power", "score_thr", "nms", "vote_iou", "max_per_img")


def export_scorer(detector: Predictor) -> tuple[onnx.ModelProto, Agreement]:
    """The model, with what a program needs around it as JSON metadata, and how closely ONNX Runtime follows PyTorch."""
    cfg, count = detector.model.cfg, len(detector.classes)
    if detector.tile:
        raise GBDError(
            f"it runs in tiles of {detector.tile} pixels, which a file that scores given boxes would not do. To cut "
            "and merge the tiles yourself, export it with --cfg-options fit_to_data.tile=0"
        )
    reference = BoxScoringGraph(detector.model).eval()
    outputs: Signature = {
        "scores": (TensorProto.FLOAT, ["regions", count + 1]),
        "refined": (TensorProto.FLOAT, ["regions", count, 4]),
    }
    model = trace(traceable_copy(reference), _example("coffee", 120, 100, regions=2), _INPUTS, outputs)

    image, boxes = _example("chelsea", 203, 150, regions=5)
    with torch.no_grad():
        expected = [values.numpy() for values in reference(image, boxes)]
    session = open_session(model.SerializeToString())
    agreement = compare_regions(session.run(None, {"image": image.numpy(), "boxes": boxes.numpy()}), expected)

    notes = {
        "classes": detector.classes,
        "resize": next(find_steps(get_test_pipeline_cfg(cfg), "Resize"), {}),
        "postprocess": {key: cfg.model.test_cfg.rcnn.get(key) for key in _TEST_SETTINGS},
    }
    onnx.helper.set_model_props(model, {key: json.dumps(value, default=str) for key, value in notes.items()})
    return model, agreement


def _example(name: str, width: int, height: int, regions: int) -> tuple[Tensor, Tensor]:
    """A photo, with boxes that grow from a sixteenth of it to nearly all."""
    shares = torch.logspace(-4, 0, regions, base=2)[:, None]
    boxes = torch.tensor([3.3, 4.6, 0, 0]) + shares * torch.tensor([0, 0, width - 0.7, height - 0.7])
    return torch.from_numpy(photo(name, width, height)), boxes
