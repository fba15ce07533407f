import dataclasses

import numpy as np
import pytest
import torch

from mmdet_gbd import GBDError
from mmdet_gbd.apis.explain import explain
from mmdet_gbd.inference.explain_figure import save_figure
from tests.tiny_models import CLASSES, tiny  # noqa: F401

# ruff: noqa: F811
UNSCREENED = {"model.test_cfg.rcnn.screen_thr": 0}


@pytest.mark.parametrize(("name", "power"), [("faster", 0), ("faster", 1), ("fast", 0), ("mask", 0)])
def test_it_is_the_detection_that_detect_gives(tiny, name, power):
    detector = tiny(name).build(options=UNSCREENED | {"model.test_cfg.rcnn.objectness_power": power})
    hooks = [list(module._forward_hooks) for module in detector.model.modules()]
    found, told = detector("photo.png", 0), explain(detector, "photo.png", rank=2)
    assert (told.name, told.score) == (found.names[1], pytest.approx(found.scores[1], abs=1e-4))
    np.testing.assert_allclose(told.box, found.boxes[1], atol=1e-2)
    sizes = told.contexts[:, 2:] - told.contexts[:, :2]
    np.testing.assert_allclose(sizes / sizes[0] * 0.8, [[0.8] * 2, [1.2] * 2, [1.8] * 2, [2.7] * 2], rtol=1e-4)
    last = found.names[-1]
    assert explain(detector, "photo.png", name=last).score == pytest.approx(found.scores[found.names.index(last)], 1e-3)
    assert [list(module._forward_hooks) for module in detector.model.modules()] == hooks


@pytest.mark.parametrize(("way", "link", "sender"), [("outward", 0, 0), ("outward", 2, 2), ("inward", 0, 3)])
def test_with_one_gate_open_only_its_sender_matters(tiny, way, link, sender):
    detector = tiny("faster").build(options=UNSCREENED)
    passing = detector.model.roi_head.bbox_head.block.blocks[0].passing
    opened = getattr(passing, way).gate[link]
    for gate in (*passing.outward.gate, *passing.inward.gate):
        torch.nn.init.zeros_(gate.weight)
        torch.nn.init.constant_(gate.bias, 1 if gate is opened else -200)
    told = explain(detector, "photo.png")

    expected = np.zeros((2, 3))
    expected[(0, sender) if way == "outward" else (1, sender - 1)] = 1 / (1 + np.exp(-1))
    np.testing.assert_allclose(np.mean([told.outward_gates, told.inward_gates], axis=(2, 3)), expected, atol=1e-6)
    assert told.silent_score != told.score
    assert told.cut_scores == [told.silent_score if k == sender else told.score for k in range(4)]


def test_a_block_without_gates(tiny):
    detector = tiny("faster").build()
    passing = detector.model.roi_head.bbox_head.block.blocks[0].passing
    passing.outward.gate = passing.inward.gate = None
    told = explain(detector, "photo.png", name=CLASSES[1])
    assert told.outward_gates is None and told.silent_score != told.score
    save_figure(told, "figure.svg")
    with open("figure.svg", encoding="utf-8") as figure:
        assert f"<!-- {CLASSES[1]} {told.score:.3f} -->" in figure.read()


def test_a_name_that_looks_like_a_formula_is_drawn_as_text(tiny):
    save_figure(dataclasses.replace(explain(tiny("faster").detector, "photo.png"), name="$x^$"), "figure.svg")
    with open("figure.svg", encoding="utf-8") as figure:
        assert "<!-- $x^$ " in figure.read()


@pytest.mark.parametrize(
    ("name", "choice", "message"),
    [
        ("stock", {}, "nothing to explain"),
        ("cascade", {}, "cascades"),
        ("faster", {"rank": 999}, "none of rank 999"),
        ("faster", {"rank": 0}, "The best has rank 1"),
        ("faster", {"name": "cow"}, "no class 'cow'"),
    ],
)
def test_refusals(tiny, name, choice, message):
    with pytest.raises(GBDError, match=message):
        explain(tiny(name).detector, "photo.png", **choice)
