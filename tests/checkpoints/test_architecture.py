import ast
import json

import pytest
import safetensors.torch
import torch
from mmdet.registry import MODELS
from mmengine.dataset import Compose

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import finetune_config, load_config
from mmdet_gbd.checkpoints.architecture import apply_architecture, architecture_of
from mmdet_gbd.checkpoints.published import to_bytes
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.compat.config_files import LiteralConfig
from mmdet_gbd.engine.finetuning.mask_branch import add_mask_branch


@pytest.fixture(scope="module")
def recipe():
    return finetune_config()


def test_the_shipped_architecture_comes_back_without_its_download(recipe):
    cfg = LiteralConfig.copy_of(recipe)
    cfg.model, cfg.test_dataloader.dataset.pipeline = {}, []
    apply_architecture(cfg, architecture_of(recipe), "best.safetensors")
    assert "init_cfg" not in cfg.model.backbone
    cfg.model.backbone.update({key: recipe.model.backbone[key] for key in ("init_cfg", "fine_checkpoint")})
    assert cfg.model == recipe.model
    assert cfg.test_dataloader.dataset.pipeline == recipe.test_dataloader.dataset.pipeline


def test_the_two_resolution_model_comes_back_with_masks_and_without_its_downloads(recipe):
    source, cfg = load_config("faster_rcnn_gbd_augmented_dinov2_fine_voc07"), LiteralConfig.copy_of(recipe)
    add_mask_branch(source)
    text = architecture_of(source)
    assert "timm:" not in text
    apply_architecture(cfg, text, "best.safetensors")
    assert cfg.test_evaluator.metric == ["segm", "bbox"]
    steps = [type(step).__name__ for step in Compose(cfg.train_dataloader.dataset.pipeline).transforms]
    assert steps[2:5] == ["RandomResize", "LoadMaskAnnotations", "RandomCrop"]
    model = MODELS.build(cfg.model)
    model.init_weights()
    assert model.roi_head.mask_roi_extractor.featmap_strides == [8]


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("neck", {"type": "subprocess.Popen"}),
        ("neck", {"type": b"Popen"}),
        ("neck", {"_scope_": 1}),
        ("neck", {"init_cfg": {}}),
        ("neck", {"norm_cfg": {"type": "os.system"}}),
        ("neck", {"anything": ["notes.txt"]}),
        ("neck", {"anything": {"notes.txt"}}),
        ("neck", {1: 2}),
        ("backbone", {"model_name": "local-dir:models"}),
        ("backbone", {"pretrained": True}),
        ("backbone", {"checkpoint_path": 3}),
        ("backbone", {"fine_checkpoint": "timm://resnet18.tv_in1k"}),
        ("backbone", {"fine_checkpoint": 3}),
        ("backbone", {"fine": {"model_name": "resnet18", "checkpoint_path": 3}}),
        ("test_cfg", {"rcnn": {"nms": {"type": "print(1)"}}}),  # MMCV evaluates this one.
    ],
)
def test_what_could_run_code_or_open_a_file_is_refused(recipe, part, change):
    parts = ast.literal_eval(architecture_of(recipe))
    parts["model"][part] |= change
    with pytest.raises(GBDError, match=rf"best.safetensors: its architecture has .*model.{part}"):
        apply_architecture(LiteralConfig.copy_of(recipe), repr(parts), "best.safetensors")


@pytest.mark.parametrize("text", ["dict(model=1)", "{'model': {}, 'custom_imports': {}}", "[" * 500, None, 3])
def test_other_texts_are_refused(recipe, text):
    with pytest.raises(GBDError, match="its architecture has"):
        apply_architecture(LiteralConfig.copy_of(recipe), text, "best.safetensors")


def test_a_model_that_no_file_can_hold_is_refused_before_it_trains(recipe):
    cfg = LiteralConfig.copy_of(recipe)
    cfg.model.neck.type = "FPN"
    with pytest.raises(GBDError, match=r"cannot hold model.neck.type = 'FPN'"):
        architecture_of(cfg)


@pytest.mark.parametrize("change", [{"score_thr": 2}, {"score_thr": "high"}, {"borrowed": {"name": "resnet18"}}])
def test_a_model_file_has_a_sound_threshold_and_borrows_nothing(tmp_path, change):
    path = tmp_path / "best.safetensors"
    path.write_bytes(to_bytes({"weight": torch.ones(1)}, ["cat"], architecture="{}", score_thr=0.4))
    assert read_checkpoint(path)["meta"]["score_thr"] == 0.4
    with safetensors.safe_open(path, "pt") as file:
        about = json.loads(file.metadata()["mmdet_gbd"])
    safetensors.torch.save_file({"weight": torch.ones(1)}, path, {"mmdet_gbd": json.dumps(about | change)})
    with pytest.raises(GBDError, match="damaged"):
        read_checkpoint(path)
