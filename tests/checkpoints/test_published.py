import json

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.apis.runs import evaluate, train
from mmdet_gbd.checkpoints.published import write_published
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.models import TimmBackbone
from mmdet_gbd.models.backbones.timm_files import placed_backbone
from tests import faults

NAME = "resnet10t.c3_in1k"


@pytest.fixture(scope="module")
def timm_weights():
    return timm.create_model(NAME).state_dict()


@pytest.fixture
def public(timm_weights, tmp_path, monkeypatch):
    """A backbone's file, placed by hand on a machine without a network."""

    def unreachable(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setenv("GBD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", unreachable)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda **address: None)
    placed_backbone(NAME).parent.mkdir(parents=True)
    safetensors.torch.save_file(timm_weights, placed_backbone(NAME))
    return timm_weights


@pytest.fixture
def published(public, tmp_path):
    weights = {f"backbone.model.{key}": value for key, value in public.items()}
    weights["backbone.model.conv1.0.weight"] = torch.full_like(public["conv1.0.weight"], 0.5)
    weights |= {"head.weight": torch.randn(3, 4), "head.large": torch.full((2, 2), 1e6), "head.bias": torch.randn(3)}
    write_published(weights, ["=cat", "perro ñ"], NAME, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors", weights


def test_only_what_differs_from_the_public_backbone_is_stored_and_all_comes_back(published):
    path, weights = published
    stored = safetensors.torch.load_file(path)
    assert set(stored) == {"backbone.model.conv1.0.weight", "head.weight", "head.large", "head.bias"}
    checkpoint = read_checkpoint(path)
    assert checkpoint["meta"]["dataset_meta"]["classes"] == ("=cat", "perro ñ")
    rounded = weights | {"head.weight": weights["head.weight"].half().float()}
    torch.testing.assert_close(checkpoint["state_dict"], rounded, atol=0, rtol=0)


def test_without_the_backbone_the_message_says_what_to_download_and_where_to_put_it(published):
    placed_backbone(NAME).unlink()
    with pytest.raises(GBDError) as error:
        read_checkpoint(published[0])
    assert f"timm/{NAME}/resolve/main/model.safetensors" in str(error.value)
    assert str(error.value).endswith(str(placed_backbone(NAME)))


@pytest.mark.parametrize("damage", ["other weights", "cut short"])
def test_another_backbone_is_refused(public, published, damage):
    safetensors.torch.save_file(public | {"bn1.bias": public["bn1.bias"] + 1}, placed_backbone(NAME))
    if damage == "cut short":
        placed_backbone(NAME).write_bytes(placed_backbone(NAME).read_bytes()[:5000])
    with pytest.raises(GBDError, match=f"{NAME}.safetensors: damaged, or not the"):
        read_checkpoint(published[0])


def test_damage_to_the_stored_weights_is_refused(published):
    faults.damage(published[0], at=0.99, size=4)
    with pytest.raises(GBDError, match=r"model\.safetensors: .*damaged"):
        read_checkpoint(published[0])


def test_a_file_without_its_own_digest_opens(tmp_path):
    about = json.dumps({"format": 1, "classes": ["cat"], "borrowed": None})
    safetensors.torch.save_file({"weight": torch.ones(2)}, tmp_path / "old.safetensors", {"mmdet_gbd": about})
    assert read_checkpoint(tmp_path / "old.safetensors")["state_dict"]["weight"].tolist() == [1, 1]


def test_a_later_format_is_refused(tmp_path):
    safetensors.torch.save_file({}, tmp_path / "new.safetensors", {"mmdet_gbd": json.dumps({"format": 3})})
    with pytest.raises(GBDError, match=r"new\.safetensors: its format is 3"):
        read_checkpoint(tmp_path / "new.safetensors")


def test_training_starts_from_the_placed_file(public):
    backbone = TimmBackbone("resnet10t", (1,), init_cfg={"type": "Pretrained", "checkpoint": f"timm://{NAME}"})
    backbone.init_weights()
    assert torch.equal(backbone.model.conv1[0].weight, public["conv1.0.weight"])


def test_a_published_model_scores_as_its_checkpoint(demo_config, public, cli, tmp_path):
    with demo_config.open("a") as file:
        file.write(
            "proposals = dict(size=64, count=20)\n"
            "model = dict(backbone=dict(model_name='resnet10t', channels=(64, 128, 256, 512), frozen=True, "
            f"init_cfg=dict(type='Pretrained', checkpoint='timm://{NAME}')))\n"
        )
    cfg = load_config(demo_config, {"work_dir": "run"})
    train(cfg)
    status, out, _ = cli("publish", demo_config, "run/epoch_1.pth", "--out", "tiny.safetensors")
    assert (status, out.splitlines()[-1].split(":")[0]) == (0, "Wrote tiny.safetensors")
    assert not any(key.startswith("backbone") for key in safetensors.torch.load_file("tiny.safetensors"))
    whole, slim = (evaluate(cfg, name) | {"images_per_second": 0} for name in ("run/epoch_1.pth", "tiny.safetensors"))
    assert slim == pytest.approx(whole, abs=0.02)
    status, _, err = cli("train", demo_config, "--resume", "tiny.safetensors")
    assert (status, "tiny.safetensors: it has weights but no training state" in err) == (1, True)
    status, _, err = cli("publish", demo_config, "tiny.safetensors", "--out", "tiny.safetensors")
    assert status == 1
    assert "would be lost" in err
