import math

import pytest
import torch

from mmdet_gbd import GBDError
from mmdet_gbd.benchmark.baselines import PlainNeck
from mmdet_gbd.models import GatedBiDirectionalNeck
from mmdet_gbd.ops import conv
from tests.helpers import gradients, relative_error

VARIANTS = [
    {},
    {"gated": False},
    {"shortcut": 0.1},
    {"gated": False, "merge": "max", "shortcut": 0.5},
    {"inner_channels": 3, "num_blocks": 2},
    {"num_contexts": 1},
    {"num_contexts": 3},
]


def paired_parameters(neck, plain):
    """Each of the neck's parameters with its copy, found by value."""
    copies = list(plain.parameters())
    pairs = [(p, next(c for c in copies if c.shape == p.shape and torch.equal(c, p))) for p in neck.parameters()]
    assert len(pairs) == len(copies)
    return zip(*pairs, strict=True)


@pytest.mark.parametrize("options", VARIANTS)
@pytest.mark.parametrize("fast", [False, True])
def test_values_and_gradients_are_the_literal_equations(options, fast, device, monkeypatch):
    if fast:
        monkeypatch.setattr(conv, "best_tile", lambda *_, **__: (4, 3))
    neck = GatedBiDirectionalNeck(6, **options).to(device)
    for parameter in neck.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    plain = PlainNeck(neck)
    contexts = torch.randn(3, neck.num_contexts, 6, 5, 7, device=device, requires_grad=True)
    ours, theirs = paired_parameters(neck, plain)
    actual, expected = neck(contexts), plain(contexts)
    assert relative_error(actual, expected) < 1e-5
    for a, b in zip(gradients(actual, [contexts, *ours]), gradients(expected, [contexts, *theirs]), strict=True):
        assert relative_error(a, b) < 1e-4


def test_a_case_worked_on_paper():
    """With one cell, one channel, weights 1 and biases 0, each convolution is a sum."""
    neck = GatedBiDirectionalNeck(1, num_contexts=3)
    for name, parameter in neck.named_parameters():
        torch.nn.init.constant_(parameter, name.endswith("weight"))
    a, b, c = 1.0, 2.0, -3.0

    def sigm(x):
        return 1 / (1 + math.exp(-x))

    h1 = [a, b + sigm(a) * a, 0 + sigm(b) * (b + sigm(a) * a)]
    h2 = [a + sigm(b) * b, b + sigm(c) * 0, 0]
    result = neck(torch.tensor([a, b, c]).view(1, 3, 1, 1, 1)).flatten().tolist()
    assert result == pytest.approx([x + y for x, y in zip(h1, h2, strict=True)])


def test_gradcheck():
    contexts = torch.randn(1, 4, 2, 3, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(GatedBiDirectionalNeck(2).double(), contexts)


def test_the_papers_width_is_within_a_ten_thousandth(monkeypatch):
    tile = conv.best_tile(torch.Size([100, 608, 14, 14]), 608)
    monkeypatch.setattr(conv, "best_tile", lambda *_, **__: tile)
    neck, contexts = GatedBiDirectionalNeck(608).eval(), torch.randn(2, 4, 608, 14, 14).relu()
    assert sum(p.numel() for p in neck.parameters()) == 28 * 9 * 608**2 + 24 * 608
    with torch.no_grad():
        assert 0 < relative_error(neck(contexts), PlainNeck(neck)(contexts)) < 1e-4


def test_many_regions_go_through_in_slices():
    neck, contexts = GatedBiDirectionalNeck(2), torch.randn(401, 4, 2, 7, 7)
    assert relative_error(neck(contexts), PlainNeck(neck)(contexts)) < 1e-5


@pytest.mark.parametrize("options", [{}, {"inner_channels": 2, "num_blocks": 2}, {"merge": "max", "shortcut": 0.5}])
def test_identity_init_is_exact_and_can_learn(options, device):
    neck = GatedBiDirectionalNeck(4, identity_init=True, **options).to(device)
    contexts = torch.randn(5, 4, 4, 3, 3, device=device)
    assert torch.equal(neck(contexts), contexts)
    optimizer = torch.optim.SGD(neck.parameters(), lr=0.01)
    for _ in range(2):
        neck(contexts).square().sum().backward()
        optimizer.step()
    assert all(parameter.grad.any() for name, parameter in neck.named_parameters() if ".own." in name)


@pytest.mark.parametrize("messages", [True, False])
def test_contexts_hear_of_each_other_only_through_messages(messages):
    contexts = torch.randn(2, 4, 8, 3, 3, requires_grad=True)
    (heard,) = gradients(GatedBiDirectionalNeck(8, messages=messages)(contexts)[:, 1], contexts)
    assert [bool(heard[:, k].any()) for k in range(4)] == [messages, True, messages, messages]


def test_no_regions_give_every_parameter_a_gradient(device):
    neck = GatedBiDirectionalNeck(4).to(device)
    result = neck(torch.empty(0, 4, 4, 7, 7, device=device))
    assert result.shape == (0, 4, 4, 7, 7)
    assert not any(gradient.any() for gradient in gradients(result, list(neck.parameters())))


def test_autocast(device):
    neck, contexts = GatedBiDirectionalNeck(8, shortcut=0.5).to(device), torch.randn(3, 4, 8, 7, 7, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        result = neck(contexts)
    assert result.dtype == torch.bfloat16
    assert relative_error(result, neck(contexts)) < 0.03


def test_a_wrong_shape_is_named():
    with pytest.raises(GBDError, match=r"expected \(R, 4, 8, S, S\), got \(2, 3, 8, 7, 7\)"):
        GatedBiDirectionalNeck(8)(torch.zeros(2, 3, 8, 7, 7))
