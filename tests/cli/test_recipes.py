"""`svm`, `svd`, `test --tta` and `test --average-with`, on tiny untrained models."""

import pickle
from pathlib import Path

import mmdet
import pytest
import torch
from mmdet.registry import DATASETS, MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config, ConfigDict
from mmengine.dataset import Compose, pseudo_collate
from mmengine.structures import InstanceData
from torch.nn import Linear
from torch.nn.modules.module import register_module_forward_hook

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.apis.runs import evaluate
from mmdet_gbd.checkpoints.loading import load_model
from mmdet_gbd.datasets.demo import write_demo_data
from mmdet_gbd.engine.tta import augment_test_data
from mmdet_gbd.models.box_voting import BoxVotingTTA
from mmdet_gbd.models.low_rank import LowRankLinear
from mmdet_gbd.models.score_average import ScoreAverage

STOCK_CONFIGS = Path(mmdet.__file__).parent / ".mim/configs"
STOCK_HEAD = """roi_head=dict(_delete_=True, type='StandardRoIHead',
    bbox_roi_extractor=dict(type='SingleRoIExtractor', roi_layer=dict(type='RoIAlign', output_size=3, sampling_ratio=1),
        out_channels=64, featmap_strides=[2]),
    bbox_head=dict(type='Shared2FCBBoxHead', in_channels=64, roi_feat_size=3, fc_out_channels=32, num_classes=2))"""
RPN = """type='FasterRCNN', train_cfg=None,
    rpn_head=dict(type='RPNHead', in_channels=64, feat_channels=4,
        anchor_generator=dict(type='AnchorGenerator', strides=[2], scales=[16], ratios=[1])),
    test_cfg=dict(rpn=dict(nms_pre=50, max_per_img=10, nms=dict(type='nms', iou_threshold=0.7), min_bbox_size=0))"""
MODEL_CHANGES = {
    "fast": """roi_head=dict(bbox_roi_extractor=dict(roi_layer=dict(output_size=3)),
        bbox_head=dict(roi_feat_size=3, block=dict(inner_channels=4)))""",
    "stock": STOCK_HEAD,
    "faster": f"{STOCK_HEAD}, {RPN}",
    "agnostic": "roi_head=dict(bbox_head=dict(block=None, reg_class_agnostic=True))",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    write_demo_data(folder / "work_dirs/demo/data", train=16, val=2)
    for name, changes in MODEL_CHANGES.items():
        steps = "[step for step in _base_.test_pipeline if step.type != 'AddProposals']"
        own_proposals = f"test_dataloader = dict(dataset=dict(pipeline={steps}))" if name == "faster" else ""
        (folder / f"{name}.py").write_text(
            f"_base_ = 'mmdet_gbd::demo/fast_rcnn_gbd.py'\nmodel = dict({changes})\n{own_proposals}\n"
            "proposals = dict(count=60)\ntest_evaluator = dict(_delete_=True, type='GBDVOCMetric')\n"
        )
        cfg = load_config(folder / f"{name}.py")
        torch.manual_seed(0)
        model = MODELS.build(cfg.model | {"_scope_": "mmdet"})
        torch.save({"state_dict": model.state_dict()}, folder / f"{name}.pth")
        cfg.model.backbone.channels = (8, 8, 8, 8)  # Of the stages that timm makes, and then drops as unused
        cfg.dump(folder / f"{name}.py")  # Without bases, it loads much faster.
    return folder


@pytest.fixture(autouse=True)
def _in_the_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(Config, "pretty_text", "")  # Formatting the config for the log is most of a tiny run.


@pytest.fixture
def predict(cli):
    def run(*arguments):
        status, _, err = cli("test", *arguments, "--out", "found.pkl")
        assert status == 0, err
        found = [image["pred_instances"] for image in pickle.loads(Path("found.pkl").read_bytes())]
        assert all(len(image["scores"]) for image in found)
        return found

    return run


def test_svm_learns_the_training_images_from_random_features(cli):
    status, out, err = cli("svm", "fast.py", "fast.pth", "--out", "svm.pth", "--cost", 1)
    assert status == 0, err
    assert "rabbit ears: SVM on" in out
    before, after = (torch.load(name)["state_dict"] for name in ("fast.pth", "svm.pth"))
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert changed == {f"roi_head.bbox_head.fc_{kind}.{part}" for kind in ("cls", "reg") for part in ("weight", "bias")}
    seen = {"ann_file": "train.json", "data_prefix.img": "train/", "indices": 6}
    cfg = load_config("fast.py", {f"test_dataloader.dataset.{key}": value for key, value in seen.items()})
    before, after = (evaluate(cfg, name)["pascal_voc/mAP"] for name in ("fast.pth", "svm.pth"))
    assert after > before + 0.4


def test_svm_keeps_the_trained_odds_of_a_class_without_examples(cli):
    status, out, err = cli("svm", "faster.py", "faster.pth", "--out", "few.pth", "--images", 1)
    assert (status, out.count("classifier kept")) == (0, 1), err
    before, after = (torch.load(n)["state_dict"]["roi_head.bbox_head.fc_cls.weight"] for n in ("faster.pth", "few.pth"))
    assert sum(torch.allclose(after[label] - after[-1], before[label] - before[-1]) for label in range(2)) == 1


@pytest.mark.parametrize("name", ["fast", "stock"])
def test_svd_gives_the_best_low_rank_layers_to_test_and_detect(cli, predict, name):
    status, out, err = cli("svd", f"{name}.pth", "--out", "svd.pth")
    assert (status, out.count("rank")) == (0, 2), err
    checkpoint, whole = torch.load("svd.pth"), torch.load(f"{name}.pth")["state_dict"]
    for layer, (up, _) in checkpoint.pop("low_rank").items():
        values = torch.linalg.svdvals(whole[f"{layer}.weight"])
        error = checkpoint["state_dict"][f"{layer}.weight"] - whole[f"{layer}.weight"]
        assert up.shape[1] == len(values) // 4
        torch.testing.assert_close(error.norm(), values[len(values) // 4 :].norm())

    torch.save(checkpoint, "dense.pth")  # What a loader that knows nothing of the factors reads
    used = set()
    with register_module_forward_hook(lambda module, *_: used.add(module) if type(module) is LowRankLinear else None):
        factored = predict(f"{name}.py", "svd.pth")
    assert len(used) == 2
    torch.testing.assert_close(factored, predict(f"{name}.py", "dense.pth"), atol=1e-3, rtol=0)
    assert sum(type(m) is LowRankLinear for m in load_model(load_config(f"{name}.py"), "svd.pth").modules()) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("svd fast.pth --out fast.pth", "would be lost"),
        ("svd fast.pth --out a.safetensors", "must end in .pth"),
        ("svd fast.pth --out a.pth --keep 2", "between 0 and 1"),
        ("svd fast.pth --out a.pth --keep 0.99", "no hidden fully connected layer"),
        ("svm agnostic.py agnostic.pth --out a.pth", "per-class regression"),
        ("test fast.py fast.pth --tta --cfg-options tta.scale=1", "`tta` takes scales"),
        ("test fast.py fast.pth --average-with stock.py fast.pth", "fast.pth: does not fit"),
    ],
)
def test_refusals(cli, arguments, message):
    status, _, err = cli(*arguments.split())
    assert status == 1
    assert message in err


@pytest.mark.parametrize("name", ["fast", "faster"])
def test_tta_of_one_view_changes_nothing_and_of_more_does(predict, name):
    model = f"{name}.py", f"{name}.pth"
    plain = predict(*model)
    one_view = "tta.scales=1", "tta.flip=False", "tta.vote_iou=0.9"
    torch.testing.assert_close(predict(*model, "--tta", "--cfg-options", *one_view), plain, atol=1e-3, rtol=0)
    merged = predict(*model, "--tta", "--cfg-options", "tta.scales=1,0.5")
    gains = [float(many["scores"].max() - one["scores"].max()) for many, one in zip(merged, plain, strict=True)]
    assert min(gains) >= 0 and max(gains) > 0


@pytest.mark.parametrize("config", ["fast.py", STOCK_CONFIGS / "fast_rcnn/fast-rcnn_r50_fpn_1x_coco.py"])
def test_tta_moves_the_proposals_with_the_image(config):
    cfg = load_config(config, {"tta.scales": (1, 0.5)})
    augment_test_data(cfg)
    proposals = {"bboxes": torch.tensor([[16.0, 32, 48, 64]]).numpy(), "scores": torch.ones(1).numpy()}
    views = Compose(cfg.test_dataloader.dataset.pipeline)(
        {"img_path": "work_dirs/demo/data/val/0001.png", "proposals": proposals, "instances": []}
    )["data_samples"]
    side = views[0].img_shape[0]
    assert [(view.img_shape[0], view.flip) for view in views] == [
        (s, f) for s in (side, side / 2) for f in (False, True)
    ]
    for view in views:
        expected = [80, 32, 112, 64] if view.flip else [16, 32, 48, 64]
        assert (view.proposals.bboxes[0] * 128 / view.img_shape[0]).tolist() == pytest.approx(expected)


def voted(*views):
    model = Linear(1, 1)
    model.test_step = None
    samples = [
        DetDataSample(
            metainfo={"ori_shape": (100, 100), "flip": flip, "flip_direction": "horizontal"},
            pred_instances=InstanceData(**{key: torch.tensor(values) for key, values in found.items()}),
        )
        for flip, found in views
    ]
    settings = ConfigDict(nms={"type": "nms", "iou_threshold": 0.4}, max_per_img=9, vote_iou=0.5)
    return BoxVotingTTA(settings, module=model).merge_preds([samples])[0].pred_instances


def test_box_voting_weighs_boxes_of_one_class_by_score():
    upright = {"bboxes": [[10.0, 10, 50, 50], [12, 12, 52, 52], [5, 5, 5, 5]], "scores": [0.75, 0.5, 0.1]}
    mirrored = {"bboxes": [[46.0, 10, 86, 50], [50, 30, 90, 50]], "scores": [0.25, 0.2], "labels": [0, 1]}
    found = voted((False, upright | {"labels": [0, 1, 0]}), (True, mirrored))
    assert found.scores.tolist() == pytest.approx([0.75, 0.5, 0.1])
    torch.testing.assert_close(found.bboxes, torch.tensor([[11.0, 10, 51, 50], [12, 12, 52, 52], [5, 5, 5, 5]]))
    with pytest.raises(GBDError, match="predicts masks"):
        voted((True, mirrored | {"masks": [[[True]], [[True]]]}))


@torch.no_grad()
def test_averaging_scores_the_first_models_proposals():
    members = [load_model(load_config(f"{name}.py"), f"{name}.pth") for name in ("faster", "agnostic")]
    members[1].roi_head.screen = None
    for member, chances, shift in zip(members, ([0.6, 0.1, 0.3], [0.2, 0.5, 0.3]), (0, 1), strict=True):
        head = member.roi_head.bbox_head
        head.fc_cls.weight.zero_(), head.fc_reg.weight.zero_()
        head.fc_cls.bias.copy_(torch.tensor(chances).log())
        head.fc_reg.bias.zero_()[0::4] = shift  # A tenth of the width
    data = pseudo_collate([DATASETS.build(load_config("faster.py").test_dataloader.dataset)[0]])
    assert ScoreAverage(members).test_step(data)[0].pred_instances.scores.unique().tolist() == pytest.approx([0.3, 0.4])
    data["data_samples"][0].proposals = InstanceData(bboxes=torch.tensor([[20.0, 20, 60, 60]]))
    assert ScoreAverage(members).test_step(data)[0].pred_instances.bboxes.tolist() == [[22, 20, 62, 60]] * 2
    members[0].test_cfg.rcnn.vote_iou = 0.5
    data["data_samples"][0].proposals = InstanceData(bboxes=torch.tensor([[20.0, 20, 60, 60], [24, 20, 64, 60]]))
    voted = ScoreAverage(members).test_step(data)[0].pred_instances.bboxes
    torch.testing.assert_close(voted, torch.tensor([[24.0, 20, 64, 60]] * 2))
    data["data_samples"][0].proposals = InstanceData(bboxes=torch.zeros(0, 4))
    assert len(ScoreAverage(members).test_step(data)[0].pred_instances) == 0


def test_a_model_averaged_with_itself_is_unchanged_and_tta_goes_with_it(predict):
    model, options = ("faster.py", "faster.pth"), ("--tta", "--cfg-options", "tta.scales=1")
    torch.testing.assert_close(predict(*model, "--average-with", *model, *options), predict(*model, *options))
