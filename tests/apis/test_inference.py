from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer, inference_detector, init_detector

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.apis.inference import Detector
from mmdet_gbd.proposals import selective_search, write_store
from tests.tiny_models import CLASSES, photo, tiny  # noqa: F401

# ruff: noqa: F811
BOXES = np.array([[4, 6, 40, 30], [30, 10, 78, 46], [4, 6, 40, 30], [10, 10, 10, 10]], np.float32)


@pytest.mark.parametrize("name", ["faster", "fast", "mask", "cascade"])
def test_paths_arrays_and_mmdetections_own_call_agree(tiny, name):
    detector = tiny(name).detector
    found = detector("photo.png", score_thr=0)
    assert len(found) and found.names == [CLASSES[label] for label in found.labels]
    assert (np.diff(found.scores) <= 0).all() and (found.boxes <= [80, 48, 80, 48]).all()
    np.testing.assert_array_equal(detector(photo(), score_thr=0).boxes, found.boxes)
    for picture in (photo(), "photo.png"):
        stock = inference_detector(detector.model, picture).pred_instances
        np.testing.assert_allclose(stock.bboxes, found.boxes, atol=1e-3)
    assert found.masks.shape == (len(found), 48, 80) if name == "mask" else found.masks is None
    assert len(detector("photo.png", score_thr=found.scores[2])) == (found.scores >= found.scores[2]).sum()


@pytest.mark.parametrize("name", ["faster", "fast"])
def test_det_inferencer_and_init_detector(tiny, name):
    model = tiny(name)
    Path("own.py").write_text(
        f"_base_ = {str(model.config)!r}\nmodel = dict(roi_head=dict(bbox_head=dict(num_classes=3)))\n"
        "proposals = dict(count=2)"
    )
    expected = Detector("own.py", model.weights, "cpu")("photo.png", score_thr=0).scores
    assert name == "faster" or 0 < len(expected) <= 6
    inferencer = DetInferencer("own.py", str(model.weights), "cpu", palette="random", show_progress=False)
    for prediction in inferencer(["photo.png", photo()])["predictions"]:
        np.testing.assert_allclose(prediction["scores"], expected, atol=1e-5)
    stock = inference_detector(init_detector("own.py", str(model.weights), device="cpu"), "photo.png")
    np.testing.assert_allclose(stock.pred_instances.scores, expected, atol=1e-5)


def test_fast_rcnn_scores_selective_search_or_a_store(tiny):
    model = tiny("fast")
    unscreened = {"model.test_cfg.rcnn.screen_thr": 0}
    best = model.build(options=unscreened)("photo.png", score_thr=0).scores[0]
    assert best == pytest.approx(model.detector.score(photo(), selective_search(photo())[:20]).scores[:, :-1].max())
    write_store("mine.gbdp", {"photo.png": BOXES[:1]})
    stored = model.build(options={"proposals.store": "mine.gbdp", **unscreened})("photo.png", score_thr=0)
    given = model.detector.score("photo.png", BOXES[:1])
    np.testing.assert_allclose(stored.scores, given.scores[0, stored.labels], atol=1e-5)
    np.testing.assert_allclose(stored.boxes, given.boxes[0, stored.labels], atol=1e-3)


def test_the_checkpoints_proposal_settings_are_read_and_not_run(tiny):
    model = tiny("fast")

    def trained_with(text):
        torch.save(model.checkpoint | {"meta": model.checkpoint["meta"] | {"cfg": text}}, "other.pth")
        return Detector(model.cfg, "other.pth", "cpu")

    detector = trained_with("open('ran', 'w')\nproposals = dict(count=1, store='gone.gbdp', method='selective_search')")
    assert 0 < len(detector("photo.png", score_thr=0)) <= 3
    trained_with("proposals = dict(count=open('ran', 'w'))")
    with pytest.raises(GBDError, match=r"proposals.config=rpn.py proposals.checkpoint=rpn.pth"):
        trained_with("proposals = dict(config='rpn.py', checkpoint='rpn.pth')")
    assert not Path("ran").exists()


@pytest.mark.parametrize(("name", "width"), [("faster", 4 * 512), ("stock", 512), ("mask", 8 + 4 * 16)])
def test_own_boxes_get_the_whole_head_row_for_row(tiny, name, width):
    scored = tiny(name).build(options={"model.test_cfg.rcnn.screen_thr": 1}).score("photo.png", torch.tensor(BOXES))
    assert (scored.scores.shape, scored.boxes.shape, scored.features.shape) == ((4, 4), (4, 3, 4), (4, width))
    np.testing.assert_allclose(scored.scores[0], scored.scores[2], atol=1e-5)
    alone = tiny(name).detector.score(photo(), BOXES[1:2].tolist())
    np.testing.assert_allclose(alone.scores[0], scored.scores[1], atol=1e-4)
    np.testing.assert_allclose(alone.features[0], scored.features[1], atol=1e-3)
    if name != "mask":
        logits = tiny(name).detector.model.roi_head.bbox_head.fc_cls(torch.tensor(scored.features)).detach()
        np.testing.assert_allclose(logits.softmax(1), scored.scores, atol=1e-5)


@pytest.mark.parametrize("name", ["faster", "fast", "mask"])
def test_no_boxes(tiny, name):
    scored = tiny(name).detector.score("photo.png", [])
    assert scored.scores.shape == (0, 4) and scored.boxes.shape == (0, 3, 4) and len(scored.features) == 0


def test_grey_and_transparent_arrays(tiny):
    detector, grey = tiny("faster").detector, photo()[..., 0]
    expected = detector(np.dstack([grey] * 3), 0).scores
    for same in (grey, grey[..., None], np.dstack([grey] * 4)):
        np.testing.assert_array_equal(detector(same, 0).scores, expected)


@pytest.mark.parametrize("name", ["faster", "mask"])
def test_mixed_precision(tiny, name, device):
    if device.type == "cpu" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("no bfloat16")
    detector = tiny(name).build(amp=True, device=str(device))
    half, full = (one.score("photo.png", BOXES).scores for one in (detector, tiny(name).detector))
    assert 0 < np.abs(half - full).max() < 0.05
    assert detector("photo.png", 0).boxes.dtype == np.float32


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda detector: detector(photo() / 255), "uint8"),
        (lambda detector: detector(photo().transpose(2, 0, 1)), r"\(3, 48, 80\)"),
        (lambda detector: detector(photo()[:0]), "pixels"),
        (lambda detector: detector(photo(1, 500)), "200 times"),
        (lambda detector: detector(["photo.png"]), "one picture"),
        (lambda detector: detector("photo.png", 30), "from 0 to 1"),
        (lambda detector: detector.score("photo.png", [[40, 20, 10, 10]]), "row 0 .* not width and height"),
        (lambda detector: detector.score("photo.png", np.ones((2, 5))), r"\(R, 4\)"),
        (lambda detector: detector.score("photo.png", [[0, 0, np.nan, 1]]), "NaN"),
    ],
)
def test_bad_calls(tiny, call, message):
    with pytest.raises(GBDError, match=message):
        call(tiny("faster").detector)


def test_bad_models(tiny):
    with pytest.raises(GBDError, match="cascades"):
        tiny("cascade").detector.score("photo.png", BOXES)
    with pytest.raises(GBDError, match=r"stock\.pth: does not fit"):
        Detector(tiny("faster").cfg, tiny("stock").weights)
    with pytest.raises(GBDError, match=r"no place for roi_head\.bbox_head\.block"):
        tiny("faster").build(options={"model.roi_head.bbox_head.block": None})
    with pytest.raises(GBDError, match="device cuda:99"):
        tiny("faster").build(device="cuda:99")


def test_bare_weights_take_the_configs_classes(tiny):
    torch.save(tiny("faster").checkpoint["state_dict"], "bare.pth")
    cfg = load_config(tiny("faster").cfg, {"test_dataloader.dataset.metainfo": {"classes": ("a", "b", "c")}})
    assert Detector(cfg, "bare.pth").classes == ("a", "b", "c")
