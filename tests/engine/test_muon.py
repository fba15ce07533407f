import copy

import pytest
import torch
from mmengine.optim import build_optim_wrapper
from torch import nn

from mmdet_gbd.engine.muon import BlockMuon, orthogonalise


def network():
    layers = [nn.Conv2d(8, 32, 3), nn.Flatten(), nn.Linear(32, 256), nn.ReLU(), nn.Linear(256, 5)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def steps(model, optimiser, count):
    inputs = torch.randn(64, 8, 3, 3, generator=torch.Generator().manual_seed(0)).to(model[0].weight.device)
    for _ in range(count):
        optimiser.zero_grad()
        loss = (model(inputs) - inputs[:, :5, 0, 0]).square().mean()
        loss.backward()
        optimiser.step()
    return loss.item()


@pytest.mark.parametrize("shape", [(3, 32, 200), (2, 128, 48)])
def test_singular_values_come_close_to_one_and_the_vectors_stay(shape, device):
    left, _, right = torch.linalg.svd(torch.randn(shape, device=device), full_matrices=False)
    matrices = left * torch.logspace(-6, -7.5, min(shape[1:]), device=device) @ right
    values = left.mT @ orthogonalise(matrices) @ right.mT
    diagonal = values.diagonal(dim1=1, dim2=2)
    assert ((diagonal > 0.65) & (diagonal < 1.25)).all()
    torch.testing.assert_close(values, diagonal.diag_embed(), atol=2e-3, rtol=0)


def test_a_zero_gradient_stays_zero(device):
    assert not orthogonalise(torch.zeros(1, 32, 64, device=device)).any()


def test_hidden_layers_move_orthogonally_and_the_rest_as_in_adamw():
    start = network()
    ours, usual = copy.deepcopy(start), copy.deepcopy(start)
    steps(ours, BlockMuon(ours.parameters(), lr=0.1, weight_decay=0.5), 1)
    steps(usual, torch.optim.AdamW(usual.parameters(), lr=0.1, weight_decay=0.5), 1)
    blocks = {"0.weight": (1, 32, 72), "2.weight": (2, 128, 32)}
    for name, weight in ours.named_parameters():
        expected = usual.get_parameter(name)
        torch.testing.assert_close(weight.grad, expected.grad)
        if shape := blocks.get(name):
            move = orthogonalise(weight.grad.reshape(shape)).view(weight.shape) * 0.2 * max(shape) ** 0.5
            expected = 0.95 * start.get_parameter(name) - 0.1 * move
        torch.testing.assert_close(weight, expected, atol=1e-4, rtol=0)


def test_a_configs_optimiser_learns_and_resumes_exactly(device):
    def built(model):
        return model, build_optim_wrapper(model, {"optimizer": {"type": "BlockMuon", "lr": 0.01}}).optimizer

    model, optimiser = built(network().to(device))
    first = steps(model, optimiser, 1)
    steps(model, optimiser, 20)
    resumed = built(copy.deepcopy(model))
    resumed[1].load_state_dict(copy.deepcopy(optimiser.state_dict()))
    last = steps(model, optimiser, 40)
    assert last < first / 10
    assert steps(*resumed, 40) == pytest.approx(last, rel=1e-3)
