import hashlib
import re
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch

from mmdet_gbd import GBDError
from mmdet_gbd.files import CONFIG_ROOT
from mmdet_gbd.models import TimmBackbone
from mmdet_gbd.models.backbones import timm_files
from mmdet_gbd.models.backbones.timm_files import backbone_file, placed_backbone
from tests.faults import damage

NAME, REVISION = "resnet10t.c3_in1k", "1" * 40


class Hub:
    """Stands in for the download, and fills a real cache folder as it does."""

    def __init__(self, cache):
        self.folder = cache / f"models--timm--{NAME}"
        self.weights = timm.create_model(NAME).state_dict()
        self.content = safetensors.torch.save(self.weights)
        self.sha256 = hashlib.sha256(self.content).hexdigest()
        self.revisions = []

    def download(self, repo_id, filename, revision, force_download):
        self.revisions.append(revision)
        blob, link = self.folder / "blobs" / self.sha256, self.folder / "snapshots" / REVISION / filename
        if not link.exists():
            for folder in (blob.parent, link.parent, self.folder / "refs"):
                folder.mkdir(parents=True)
            (self.folder / "refs/main").write_text(REVISION)
            link.symlink_to(blob)
        if force_download or not blob.exists():
            blob.write_bytes(self.content)
        return str(link)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path / "hub")
    monkeypatch.setenv("GBD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub.download)
    return hub


@pytest.fixture
def pinned(hub, monkeypatch):
    monkeypatch.setitem(timm_files._PINS, NAME, timm_files._Pin(REVISION, hub.sha256))


@pytest.mark.parametrize("revision", [REVISION, None])
def test_a_damaged_download_is_made_again(hub, request, revision):
    if revision:
        request.getfixturevalue("pinned")
    assert backbone_file(NAME) == backbone_file(NAME) and hub.revisions == [revision]
    damage(backbone_file(NAME))
    backbone = TimmBackbone("resnet10t", (4,), init_cfg={"type": "Pretrained", "checkpoint": "timm://resnet10t"})
    backbone.init_weights()
    assert hub.revisions == [revision] * 2
    assert all(torch.equal(value, hub.weights[key]) for key, value in backbone.model.state_dict().items())


def test_other_bytes_than_the_pinned_ones_are_refused(hub, pinned):
    hub.content = hub.content[:-4] + b"else"
    with pytest.raises(GBDError, match=f"arrived damaged.*resolve/{REVISION}/"):
        backbone_file(NAME)


def test_a_damaged_file_of_the_users_is_refused_and_left(hub, pinned):
    placed_backbone(NAME).parent.mkdir(parents=True)
    placed_backbone(NAME).write_bytes(hub.content)
    assert backbone_file(NAME) == placed_backbone(NAME)
    damage(placed_backbone(NAME))
    with pytest.raises(GBDError, match=f"{NAME}.safetensors: damaged"):
        backbone_file(NAME)
    assert placed_backbone(NAME).exists() and not hub.revisions


def test_the_shipped_configs_backbones_are_pinned_and_the_manual_agrees():
    configs = "".join(path.read_text(encoding="utf-8") for path in CONFIG_ROOT.rglob("*.py"))
    assert set(re.findall(r"timm://([\w.]+)", configs)) == set(timm_files._PINS)
    manual = (Path(__file__).parents[2] / "docs/detector.md").read_text(encoding="utf-8")
    name, revision = re.search(r"/timm/(\S+)/resolve/(\w+)/", manual).groups()
    assert timm_files._PINS[name].revision == revision
