import pytest
import torch
from torch.nn import functional

from mmdet_gbd.ops.cpu import products
from mmdet_gbd.ops.cpu.products import fast_products


@pytest.fixture
def calls(monkeypatch):
    seen, matmul = [], products.matmul
    monkeypatch.setattr(products, "matmul", lambda *given: seen.append(given) or matmul(*given))
    return seen


@pytest.mark.parametrize(
    ("tokens", "options", "rerouted"),
    [
        (300, {}, True),
        (300, {"attn_mask": None, "dropout_p": 0.0, "is_causal": False}, True),
        (300, {"is_causal": True}, False),
        (300, {"scale": 0.3}, False),
        (300, {"scale": 0.0}, False),
        (300, {"attn_mask": torch.ones(300, 300, dtype=torch.bool).tril()}, False),
        (20, {}, False),
    ],
)
@torch.no_grad()
def test_attention_is_pytorchs(calls, tokens, options, rerouted):
    query, key, value = torch.randn(2, tokens, 3, 2, 16).permute(2, 0, 3, 1, 4)  # Strided, as a transformer has them.
    expected = functional.scaled_dot_product_attention(query, key, value, **options)
    with fast_products(query):
        found = functional.scaled_dot_product_attention(query, key, value, **options)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    assert bool(calls) == rerouted
    assert all(right.T.is_contiguous() for _, right in calls)


@pytest.mark.parametrize("shape", [(5, 8), (2, 3, 8), (8,), (0, 8)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@torch.no_grad()
def test_linear_is_pytorchs(shape, dtype, device):
    layer, values = torch.nn.Linear(8, 4).to(device, dtype), torch.randn(shape).to(device, dtype)
    with fast_products(values):
        found = layer(values)
    torch.testing.assert_close(found, layer(values))


def test_gradients_are_never_cut(calls):
    layer, values = torch.nn.Linear(8, 4), torch.randn(5, 8)
    with fast_products(values):
        assert layer(values).requires_grad
    with fast_products(values.requires_grad_(), frozen=True):
        assert layer.requires_grad_(False)(values).requires_grad
    assert not calls
    with fast_products(values.detach(), frozen=True):
        layer(values.detach())
    assert calls
