import pytest
import safetensors.torch
import timm
import torch
from mmdet.registry import MODELS
from torch.utils._python_dispatch import TorchDispatchMode

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.models import BNInception, TimmBackbone, TimmTail
from tests.helpers import gradients, relative_error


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
    monkeypatch.setattr("mmdet_gbd.checkpoints.downloads.urlopen", offline)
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


class AveragePools(TorchDispatchMode):
    """Notes, for each average pool's backward pass, whether it is padded and channels last: wrong on CUDA."""

    def __init__(self):
        super().__init__()
        self.at_risk = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.avg_pool2d_backward.default:
            self.at_risk.append(any(args[4]) and not args[1].is_contiguous())
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("build", [lambda: BNInception(last="5b"), lambda: TimmBackbone("inception_v3", (2,))])
def test_no_padded_average_pool_runs_channels_last(build):
    (features,) = build()(torch.randn(2, 3, 96, 96))
    with AveragePools() as pools:
        features.sum().backward()
    assert set(pools.at_risk) == {False}


def test_bninception_has_the_gradient_of_the_independent_network(independent, device):
    ours = BNInception(first="3a", last="3a")
    ours.load_state_dict(independent.state_dict(), strict=False)
    maps, seen = torch.randn(1, 192, 8, 12, requires_grad=True), []
    with (
        independent.pool2_3x3_s2.register_forward_hook(lambda *_: maps),
        independent.inception_3b_pool.register_forward_pre_hook(lambda _, given: seen.append(given[0])),
    ):
        independent.features(torch.zeros(1, 3, 32, 32))
    (actual,) = gradients(ours.to(device)(maps.to(device))[0], [maps])
    assert relative_error(actual, gradients(seen[0], [maps])[0]) < 1e-4


def test_a_random_bninception_keeps_its_signal():
    one, other = BNInception(last="5b")(torch.randn(2, 3, 64, 64) * 60)[0].detach()
    assert 0.02 < (one - other).std() < 20


def test_a_timm_model_splits_into_a_backbone_and_a_tail_from_one_setting(tmp_path):
    source = timm.create_model("resnet18", zero_init_last=False).eval()
    safetensors.torch.save_file(source.state_dict(), tmp_path / "model.safetensors")
    model = load_config("fast_rcnn_gbd_r18_voc07").model
    model.backbone.update(frozen=False, train_from="layer2", init_cfg=pretrained(tmp_path / "model.safetensors"))
    model.roi_head.bbox_head.tail.norm_eval = True
    detector = MODELS.build(model)
    detector.init_weights()
    images, tail = torch.randn(2, 3, 64, 64), detector.train().roi_head.bbox_head.tail
    assert relative_error(tail(*detector.backbone(images))[0], source.forward_features(images)) < 1e-5
    parts = (*detector.backbone.named_parameters(), *tail.named_parameters())
    assert {name.split(".")[1] for name, weight in parts if weight.requires_grad} == {"layer2", "layer3", "layer4"}
    with pytest.raises(GBDError, match=r"layer3, layer4, got 'stage4'"):
        TimmTail("resnet18", first="stage4")


def test_only_the_norms_that_train_follow_the_batch():
    backbone = TimmBackbone("resnet18", (2,), train_from="layer2", norm_eval=False)
    live = {name for name, one in backbone.named_modules() if isinstance(one, torch.nn.BatchNorm2d) and one.training}
    assert {name.split(".")[1] for name in live} == {"layer2"}


def test_mmdetections_res_layer_starts_from_the_backbones_weights_too(tmp_path):
    weights = timm.create_model("resnet18").state_dict()
    torch.save(weights, tmp_path / "weights.pth")
    model = load_config("fast_rcnn_r18_voc07").model
    model.backbone = dict(type="ResNet", depth=18, out_indices=(2,), init_cfg=pretrained(tmp_path / "weights.pth"))
    model.roi_head.bbox_head.tail = dict(type="ResLayer", depth=18)
    detector = MODELS.build(model)
    detector.init_weights()
    assert torch.equal(detector.roi_head.bbox_head.tail.layer4[0].conv1.weight, weights["layer4.0.conv1.weight"])
