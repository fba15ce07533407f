from types import SimpleNamespace

import pytest
import torch
from mmengine.utils import digit_version

from mmdet_gbd import GBDError
from mmdet_gbd.models import GBDBBoxHead
from tests.helpers import gradients, relative_error

BLOCK = dict(type="GatedBiDirectionalNeck", inner_channels=4)
FC = dict(type="FCTail", widths=(16,))
TAILS = [
    (8, FC, 16),
    (608, dict(type="BNInception", first="4e", last="5b"), 1024),
    (256, dict(type="ResLayer", depth=50, stage=1), 512),
    (8, None, 8),
]


@pytest.mark.parametrize(("channels", "tail", "width"), TAILS)
@pytest.mark.parametrize("regions", [0, 3])
def test_every_tail_gives_scores_and_boxes(channels, tail, width, regions, device):
    head = GBDBBoxHead(channels, 4, block=BLOCK, tail=tail, num_classes=5).to(device)
    contexts = torch.randn(regions, 4, channels, 4, 4, device=device)
    assert head.embed(contexts).shape == (regions, 4 * width)
    assert [tuple(result.shape) for result in head(contexts)] == [(regions, 6), (regions, 20)]


def test_without_a_block_the_shared_tails_outputs_are_concatenated():
    head, contexts = GBDBBoxHead(8, 4, tail=FC), torch.randn(3, 4, 8, 4, 4)
    torch.testing.assert_close(head.embed(contexts), torch.cat([head.tail(contexts[:, k]) for k in range(4)], dim=1))


def test_the_loss_is_equations_8_to_11():
    head = GBDBBoxHead(8, 4, num_classes=2)
    logits, deltas = torch.randn(3, 3), torch.zeros(3, 8)
    labels = torch.tensor([1, 2, 0])  # The second region is background.
    deltas[0, 4:] = torch.tensor([0.5, -3, 0, 0])
    deltas[0, :4] = deltas[1] = 9
    losses = head.loss(logits, deltas, torch.zeros(3, 5), labels, torch.ones(3), torch.zeros(3, 4), torch.ones(3, 4))
    assert losses["loss_cls"] == pytest.approx(-logits.softmax(1)[range(3), labels].log().sum().item() / 3)
    assert losses["loss_bbox"] == pytest.approx((0.5 * 0.5**2 + (3 - 0.5)) / 3)


def test_recomputation_changes_no_gradient():
    head, contexts = GBDBBoxHead(8, 4, block=BLOCK, tail=FC), torch.randn(7, 4, 8, 4, 4)
    weights = list(head.block.parameters())
    expected = gradients(head(contexts)[0], weights)
    head.recompute = 3
    torch.testing.assert_close(gradients(head(contexts)[0], weights), expected)


@pytest.mark.parametrize(
    ("gigabytes", "settings", "slices"),
    [(8, {}, [3, 3]), (24, {}, [6]), (24, {"recompute": 2}, [2, 2, 2]), (None, {}, [3, 3])],
)
def test_only_a_large_gpu_is_spared_recomputation(monkeypatch, gigabytes, settings, slices):
    head, seen = GBDBBoxHead(8, 4, block=BLOCK, tail=FC, recompute_if_small=3, **settings), []
    head.block.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    if gigabytes:
        monkeypatch.setattr(torch.Tensor, "is_cuda", True)
        monkeypatch.setattr(
            torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gigabytes * 1e9)
        )
    head(torch.randn(6, 4, 8, 4, 4))
    assert seen == slices


def test_autocast_gives_float32_predictions(device):
    head, contexts = GBDBBoxHead(8, 4, block=BLOCK, tail=FC).to(device), torch.randn(3, 4, 8, 4, 4, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        logits, deltas = head(contexts)
    assert logits.dtype == deltas.dtype == torch.float32
    assert relative_error(logits, head(contexts)[0]) < 0.03


@pytest.mark.skipif(digit_version(torch.__version__) < (2, 6), reason="older compilers break the graph")
@pytest.mark.parametrize(("channels", "tail"), [(8, FC), (320, dict(type="BNInception", first="3c", last="3c"))])
@pytest.mark.parametrize("training", [False, True])
def test_it_compiles_whole_and_not_again_for_each_region_count(channels, tail, training, device):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch._dynamo.reset()
    head = GBDBBoxHead(channels, 4, block=BLOCK, tail=tail).to(device).train(training)
    compiled = torch.compile(head, backend=backend, fullgraph=True)
    for regions in (3, 5, 7, 11, 20, 33, 64, 200):
        contexts = torch.randn(regions, 4, channels, 4, 4, device=device)
        assert relative_error(compiled(contexts)[0], head(contexts)[0]) < 1e-4
    assert len(graphs) <= 3  # One for the first size, and one on each side of PyTorch's own choice of kernel


def test_a_mismatch_with_the_extractor_is_named():
    with pytest.raises(GBDError, match=r"expected \(4, 8, 4, 4\).*gives \(2, 8, 4, 4\)"):
        GBDBBoxHead(8, 4)(torch.zeros(1, 2, 8, 4, 4))
