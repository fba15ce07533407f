import json

import cv2
import numpy as np
import pytest

from mmdet_gbd import GBDError
from mmdet_gbd.deploy.export import to_onnx
from tests.tiny_models import CLASSES, photo, tiny  # noqa: F401

# ruff: noqa: F811
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


@pytest.mark.parametrize(("name", "pooling"), [("pyramid", "RoiAlign"), ("fast", "MaxRoiPool"), ("mask", "RoiAlign")])
def test_any_size_and_number_of_regions(tiny, name, pooling):
    detector = tiny(name).detector
    content = to_onnx(detector, given_boxes=True).content
    nodes = onnx.load_from_string(content).graph.node
    assert {node.domain for node in nodes} == {""} and pooling in {node.op_type for node in nodes}
    session = onnxruntime.InferenceSession(content)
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


def test_a_model_without_an_rpn_needs_no_flag(tiny, cli):
    status, out, _ = cli("export", *tiny("fast").options, "--out", "model.onnx")
    assert status == 0 and "scores given boxes" in out
    assert [one.name for one in onnx.load("model.onnx").graph.input] == ["image", "boxes"]


def test_a_cascade_is_refused(tiny):
    with pytest.raises(GBDError, match="cascades"):
        to_onnx(tiny("cascade").detector, given_boxes=True)
