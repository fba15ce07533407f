import pytest
import torch
from mmengine.runner import load_state_dict

from mmdet_gbd.models import TimmBackbone

IMAGES = torch.linspace(-1, 1, 3 * 28 * 28).view(1, 3, 28, 28)


def transformer(**settings):
    return TimmBackbone("vit_small_patch14_dinov2", (0,), depth=1, img_size=28, init_values=1.0, **settings)


@pytest.fixture
def trained():
    torch.manual_seed(0)
    backbone = transformer(update_rank=2)
    backbone(IMAGES)[0].square().mean().backward()
    torch.optim.SGD(backbone.parameters(), lr=100).step()
    return backbone


def test_only_the_updates_learn(trained):
    learning = [name.rpartition(".")[2] for name, weight in trained.named_parameters() if weight.grad is not None]
    assert learning == ["update_down", "update_up"] * 4


def test_a_frozen_backbone_trains_no_update():
    assert not any(weight.requires_grad for weight in transformer(update_rank=2, frozen=True).parameters())


def test_updates_start_from_the_pretrained_model(tmp_path):
    plain = transformer()
    torch.save(plain.model.state_dict(), tmp_path / "start.pth")
    updated = transformer(update_rank=2, init_cfg={"type": "Pretrained", "checkpoint": str(tmp_path / "start.pth")})
    updated.init_weights()
    torch.testing.assert_close(updated(IMAGES), plain(IMAGES))


@pytest.mark.parametrize("load", [torch.nn.Module.load_state_dict, load_state_dict])
def test_a_backbone_without_updates_adds_them_to_its_weights(trained, load):
    weights, plain = trained.state_dict(), transformer(frozen=True)
    load(plain, weights, strict=True)
    torch.testing.assert_close(plain(IMAGES), trained(IMAGES), atol=1e-4, rtol=1e-4)
    assert weights.keys() == trained.state_dict().keys()
    load(plain, {key: weights[key] for key in plain.state_dict()}, strict=True)
    assert not torch.allclose(plain(IMAGES)[0], trained(IMAGES)[0], atol=1e-2)
