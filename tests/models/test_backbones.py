import pytest
import safetensors.torch
import timm
import torch
from mmdet.registry import MODELS

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.models import BNInception, TimmBackbone
from tests.helpers import relative_error


@pytest.fixture(scope="module")
def independent():
    """Another author's BN-Inception, in the layout of the ImageNet weights, with random ones."""
    network = pytest.importorskip("pretrainedmodels.models.bninception").BNInception().eval()
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
        elif isinstance(module, torch.nn.BatchNorm2d):
            for tensor, low in (
                (module.weight, 0.8),
                (module.running_var, 0.8),
                (module.bias, 0),
                (module.running_mean, 0),
            ):
                torch.nn.init.uniform_(tensor, low, low + 0.4)
    return network


def pretrained(source):
    return dict(type="Pretrained", checkpoint=str(source))


def test_bninception_has_the_same_keys(independent):
    theirs = {key for key in independent.state_dict() if not key.startswith("last_linear")}
    assert set(BNInception(last="5b").state_dict()) == theirs


@pytest.mark.parametrize("caffe_shapes", [False, True])
def test_one_setting_loads_the_backbone_and_the_tail(independent, caffe_shapes, tmp_path):
    weights = independent.state_dict()
    if caffe_shapes:
        weights = {k: v[None] if "_bn." in k else v for k, v in weights.items() if "num_batches" not in k}
    torch.save(weights, tmp_path / "weights.pth")
    options = {"model.backbone.init_cfg.checkpoint": str(tmp_path / "weights.pth")}
    detector = MODELS.build(load_config("fast_rcnn_bninception_coco", options).model)
    detector.init_weights()
    images = torch.randn(1, 3, 96, 128)
    with torch.no_grad():
        (middle,) = detector.train().backbone(images)
        assert middle.shape == (1, 608, 6, 8)
        assert relative_error(detector.roi_head.bbox_head.tail(middle)[0], independent.features(images)) < 1e-4


def test_weights_that_do_not_match_stop_the_run(tmp_path):
    weights = BNInception(last="3a").state_dict()
    del weights["conv2_3x3.bias"]
    weights["conv1_7x7_s2.weight"] = torch.zeros(64, 1, 7, 7)
    torch.save(weights, tmp_path / "bad.pth")
    message = r"bad.pth.*\(64, 1, 7, 7\), not \(64, 3, 7, 7\); conv2_3x3.bias is missing.*init_cfg.checkpoint=FILE"
    with pytest.raises(GBDError, match=message):
        BNInception(last="3a", init_cfg=pretrained(tmp_path / "bad.pth")).init_weights()


def test_a_failed_download_says_how_to_pass_a_file(tmp_path, monkeypatch):
    def offline(*args, **kwargs):
        raise OSError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    with pytest.raises(GBDError, match=r"bninception_caffe.*no route.*init_cfg.checkpoint=FILE"):
        BNInception(last="stem", init_cfg=pretrained("open-mmlab://bninception_caffe")).init_weights()


def test_an_unpadded_image_is_explained():
    with pytest.raises(GBDError, match="pad_size_divisor=32"):
        BNInception()(torch.zeros(1, 3, 72, 64))


def test_timm_backbone_loads_a_local_file_and_stays_frozen(tmp_path):
    source = timm.create_model("resnet18").eval()
    safetensors.torch.save_file(source.state_dict(), tmp_path / "model.safetensors")
    backbone = TimmBackbone("resnet18", (4,), frozen=True, init_cfg=pretrained(tmp_path / "model.safetensors"))
    backbone.init_weights()
    images = torch.randn(2, 3, 64, 64)
    (features,) = backbone.train()(images)
    assert not features.requires_grad
    assert relative_error(features, source.forward_features(images)) < 1e-5
