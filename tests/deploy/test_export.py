import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from mmdet_gbd import GBDError
from mmdet_gbd.apis.inference import Detector
from mmdet_gbd.deploy.agreement import compare_detections
from mmdet_gbd.deploy.agreement import photo as real_photo
from mmdet_gbd.deploy.description import Description
from mmdet_gbd.deploy.export import to_int8, to_onnx
from mmdet_gbd.tiling import Found
from tests.tiny_models import CLASSES, photo, tiny  # noqa: F401

# ruff: noqa: F811
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

_exported = {}


@pytest.fixture
def exported(tiny):
    """Gives the float32 file of a tiny model."""
    return lambda name: _exported.get(name) or _exported.setdefault(name, to_onnx(tiny(name).detector).content)


def run(content, picture):
    return Found(*onnxruntime.InferenceSession(content).run(None, {"image": picture}))


def assert_as_in_pytorch(content, detector, picture):
    ours, theirs = run(content, picture), detector(picture, 0)
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-4)
    assert (ours.masks is None) == (theirs.masks is None)
    compare_detections(ours, Found(theirs.boxes, theirs.scores, theirs.labels, theirs.masks))
    return ours


def operators(content):
    return [node.op_type for node in onnx.load_from_string(content).graph.node]


@pytest.mark.parametrize("name", ["stock", "pyramid", "two_resolutions", "mask", "cascade"])
def test_the_whole_detector_at_any_size(tiny, exported, name):
    model = onnx.load_from_string(exported(name))
    assert {node.domain for node in model.graph.node} == {""} and [one.name for one in model.graph.input] == ["image"]
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert Description.from_metadata(metadata, name) == Description(CLASSES, None, 0, (160, 96))
    # Sizes at which resizing rounds nothing. The narrow ones have anchors in the padding, and few on the last level.
    for width, height, zoom in ((67, 160, 1), (131, 96, 4), (160, 3, 2)):
        picture = real_photo("coffee", width, height).repeat(zoom, axis=0).repeat(zoom, axis=1)
        found = assert_as_in_pytorch(exported(name), tiny(name).detector, picture)
        assert len(found.scores) and [one.dtype for one in found[:3]] == [np.float32, np.float32, np.int64]


@pytest.mark.parametrize(("height", "width"), [(333, 500), (1000, 701), (37, 41), (1, 1)])
def test_resizing_is_the_pipelines(tiny, exported, height, width):
    model = onnx.load_from_string(exported("stock"))
    (rounded,) = (node.output[0] for node in model.graph.node if node.op_type == "Round")
    model.graph.output.append(onnx.ValueInfoProto(name=rounded))
    picture = real_photo("chelsea", width, height)
    (ours,) = onnxruntime.InferenceSession(model.SerializeToString()).run([rounded], {"image": picture})
    size = tiny("stock").detector.network.prepare(picture, None)[1].img_shape
    np.testing.assert_allclose(ours[0].transpose(1, 2, 0), cv2.resize(picture, size[::-1]), atol=1)


@pytest.mark.parametrize("name", ["two_resolutions", "mask"])
def test_nothing_found_gives_empty_arrays(tiny, name):
    """No region passes the screen either, in the trace as afterwards."""
    settings = {"model.test_cfg.rcnn.score_thr": 0.9999, "model.test_cfg.rcnn.screen_thr": 2}
    detector = tiny(name).build(options=settings)
    content = to_onnx(detector).content
    for file in (content, to_int8(detector, content, [photo()])):
        shapes = [one.shape for one in run(file, photo()) if one is not None]
        assert shapes == [(0, 4), (0,), (0,), (0, 48, 80)][: 3 + (name == "mask")]
    assert "RoiAlign" in operators(content) and "Sigmoid" in operators(content)


def test_a_resize_that_stretches(tiny):
    detector = tiny("stock").build(options={"test_dataloader.dataset.pipeline.1.keep_ratio": False})
    picture = real_photo("chelsea", 160, 96).repeat(4, axis=0)
    assert len(assert_as_in_pytorch(to_onnx(detector).content, detector, picture).scores)


def test_no_proposals_give_empty_arrays(tiny):
    detector = tiny("mask").build(options={"model.test_cfg.rpn.min_bbox_size": 20})
    found = assert_as_in_pytorch(to_onnx(detector).content, detector, real_photo("coffee", 160, 10))
    assert [one.shape for one in found] == [(0, 4), (0,), (0,), (0, 10, 160)]


@pytest.mark.parametrize("calibrated", [False, True])
def test_int8_stays_close(tiny, exported, calibrated):
    picture = real_photo("coffee", 160, 96)
    content = to_int8(
        tiny("two_resolutions").detector, exported("two_resolutions"), [picture, picture[::-1].copy()] * calibrated
    )
    assert len(content) < 0.8 * len(exported("two_resolutions"))
    assert {node.domain for node in onnx.load_from_string(content).graph.node} == {""}
    assert "MatMulInteger" in operators(content) and ("QuantizeLinear" in operators(content)) == calibrated
    before = run(exported("two_resolutions"), picture).scores[:5]
    assert len(before) == 5 and before.min() > 0.1
    np.testing.assert_allclose(run(content, picture).scores[:5], before, atol=0.02)


def write_labels(found):
    Path("data/val").mkdir(parents=True)
    cv2.imwrite("data/val/1.png", photo())
    objects = [
        {"id": number, "image_id": 1, "category_id": int(label) + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for number, ((x1, y1, x2, y2), label) in enumerate(zip(found.boxes.tolist(), found.labels, strict=True), 1)
    ]
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)]
    content = {"images": [{"id": 1, "file_name": "1.png"}], "annotations": objects, "categories": categories}
    Path("data/val.json").write_text(json.dumps(content))


def test_the_command_prints_the_ap_before_and_after(tiny, exported, cli):
    write_labels(run(exported("stock"), photo()))
    status, out, err = cli("export", *tiny("stock").options, "--int8", "--data", "data", "--out", "model.onnx")
    assert status == 0, err
    assert "float32: box AP 100.0" in out and "int8: box AP" in out and "is the whole detector" in out
    assert "QuantizeLinear" in operators(Path("model.onnx").read_bytes())
    assert Detector(weights="model.onnx").classes == CLASSES


def test_a_model_that_a_trace_gets_wrong_is_refused(tiny):
    class BySize(torch.nn.Module):
        def forward(self, image):
            return backbone(image if image.shape[2] < 140 else image * 9)

    detector = tiny("stock").build()
    backbone, detector.model.backbone = detector.model.backbone.requires_grad_(False), BySize()
    with pytest.raises(GBDError, match=r"ONNX Runtime differs from PyTorch in \d+ of a photo's"):
        to_onnx(detector)
    with pytest.raises(GBDError, match="ONNX Runtime differs from PyTorch by"):
        to_onnx(detector, given_boxes=True)


def test_other_masks_are_a_difference():
    found = Found(np.float32([[0, 0, 9, 9]]), np.float32([0.9]), np.array([0]), np.ones((1, 9, 9), bool))
    assert compare_detections(found, found) == (0, 0)
    with pytest.raises(GBDError, match="36 pixels of a photo's masks"):
        compare_detections(found._replace(masks=np.tril(found.masks)), found)


def test_an_operator_that_onnx_lacks(tiny, capfd):
    detector = tiny("stock").build()
    detector.model.backbone.register_forward_pre_hook(lambda _, given: given[0].copysign(given[0] - 1))
    capfd.readouterr()
    with pytest.raises(GBDError, match=r"stock\.py: this model cannot be exported: .*copysign"):
        to_onnx(detector)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("stock", ["--out", "model.pth"], "model.pth: the name must end in .onnx"),
        ("stock", ["--data", "."], "--data calibrates --int8"),
        ("stock", ["--int8", "--data", "missing"], "missing"),
        ("fast", ["--int8"], "fast.py: --int8 needs a detector with an RPN"),
        ("stock", ["--cfg-options", "model.test_cfg.rcnn.nms.type=soft_nms"], "soft_nms"),
        ("stock", ["--cfg-options", "test_dataloader.dataset.pipeline.1.interpolation=area"], "add --given-boxes"),
    ],
)
def test_refusals(tiny, cli, name, options, message):
    status, _, err = cli("export", *tiny(name).options, "--out", "model.onnx", *options)
    assert status == 1 and message in err.splitlines()[-1]
    assert not list(Path().glob("model.*"))
