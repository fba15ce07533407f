import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from mmdet_gbd import GBDError
from mmdet_gbd.deploy.export import export_onnx
from tests.tiny_models import CLASSES, photo, tiny  # noqa: F401

# ruff: noqa: F811
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


@pytest.mark.parametrize(("name", "pooling"), [("pyramid", "RoiAlign"), ("fast", "MaxRoiPool"), ("mask", "RoiAlign")])
def test_any_size_and_number_of_regions(tiny, name, pooling):
    detector = tiny(name).detector
    export_onnx(detector, "model.onnx")
    nodes = onnx.load("model.onnx").graph.node
    assert {node.domain for node in nodes} == {""} and pooling in {node.op_type for node in nodes}
    session = onnxruntime.InferenceSession("model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(CLASSES)

    for (height, width), count in (((48, 80), 33), ((80, 35), 1), ((48, 80), 0)):
        picture = photo(height, width)
        ends = np.random.default_rng(0).uniform(-0.1, 1.1, (count, 2, 2)) * (width, height)
        boxes = np.sort(ends, axis=1).reshape(-1, 4).astype(np.float32)
        expected = detector.score(picture, boxes)
        assert count < 2 or np.ptp(expected.scores, axis=0).max() > 1e-3  # The scores do depend on the box.
        scores, refined = session.run(None, {"image": cv2.resize(picture, None, fx=2, fy=2), "boxes": boxes * 2})
        np.testing.assert_allclose(scores, expected.scores, atol=1e-4)
        np.testing.assert_allclose(refined / 2, expected.boxes, atol=1e-2)


def test_a_model_that_a_trace_gets_wrong_is_not_written(tiny):
    class BySize(torch.nn.Module):
        def forward(self, image):
            return backbone(image if image.shape[3] < 200 else image * 9)

    detector = tiny("stock").build()
    backbone, detector.model.backbone = detector.model.backbone.requires_grad_(False), BySize()
    with pytest.raises(GBDError, match="ONNX Runtime differs from PyTorch"):
        export_onnx(detector, "model.onnx")
    assert not Path("model.onnx").exists()


def test_an_operator_that_onnx_lacks(tiny, capfd):
    detector = tiny("stock").build()
    detector.model.backbone.register_forward_pre_hook(lambda _, given: given[0].copysign(given[0] - 1))
    capfd.readouterr()
    with pytest.raises(GBDError, match=r"stock\.py: this model cannot be exported: .*copysign"):
        export_onnx(detector, "model.onnx")
    assert capfd.readouterr() == ("", "")


def test_refusals(tiny):
    with pytest.raises(GBDError, match="cascades"):
        export_onnx(tiny("cascade").detector, "model.onnx")
    with pytest.raises(GBDError, match=r"must end in \.onnx"):
        export_onnx(tiny("faster").detector, tiny("faster").weights)
