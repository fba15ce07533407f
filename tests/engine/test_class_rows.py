import pytest
import torch
from mmdet.registry import MODELS

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.datasets.configs import class_counts
from mmdet_gbd.engine.class_rows import fit_to_classes, match_classes
from tests.tiny_models import CLASSES, tiny  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize(
    ("theirs", "ours", "expected"),
    [
        (["cat", "person", "pottedplant"], ["Person", "cat", "fox", "potted_plant"], {0: 1, 1: 0, 3: 2}),
        (["a", "A"], ["A", "a"], {0: 1, 1: 0}),
        (["ab", "Ab"], ["AB"], {}),
        (["caf\u00e9"], ["cafe\u0301"], {0: 0}),
    ],
)
def test_names_match_whatever_their_case(theirs, ours, expected):
    assert match_classes(theirs, ours) == expected


def model_for(source, classes):
    settings = load_config(source.cfg).model
    for _, head in class_counts(settings):
        head["num_classes"] = len(classes)
    model = MODELS.build(settings)
    for parameter in model.parameters():
        parameter.data.normal_()
    return model


@pytest.mark.parametrize("classes", [("fox", "Dog", CLASSES[2]), (CLASSES[2], "a", "b", "fox", "dog"), ("dog",)])
@pytest.mark.parametrize(("name", "layers"), [("faster", 4), ("mask", 5), ("cascade", 6)])
def test_each_class_gets_the_rows_of_its_name(name, layers, classes, tiny):
    source, model = tiny(name), model_for(tiny(name), classes)
    given, fresh = source.checkpoint["state_dict"], {key: value.clone() for key, value in model.state_dict().items()}
    checkpoint = {**source.checkpoint, "state_dict": dict(given)}
    line = fit_to_classes(checkpoint, model, classes)
    model.load_state_dict(checkpoint["state_dict"])

    labels = [CLASSES.index(one.lower()) if one.lower() in CLASSES else None for one in classes]
    seen = 0
    for key, value in model.state_dict().items():
        layer = key.split(".")[-2]
        width = {"fc_cls": 1, "conv_logits": 1, "fc_reg": 0 if name == "cascade" else 4}.get(layer)
        if not width:
            assert torch.equal(value, given[key]), key
            continue
        seen += key.endswith("weight")
        old, new = given[key].split(width), fresh[key].split(width)
        rows = [new[ours] if theirs is None else old[theirs] for ours, theirs in enumerate(labels)]
        assert torch.equal(value, torch.cat(rows + [old[-1]] * (layer == "fc_cls"))), key
    assert seen == layers
    assert ("fox" in line.partition("started afresh")[2]) == ("fox" in classes)


def test_with_no_name_in_common_the_background_starts_afresh_too(tiny):
    source, model = tiny("faster"), model_for(tiny("faster"), "abc")
    checkpoint = {**source.checkpoint, "state_dict": dict(source.checkpoint["state_dict"])}
    assert fit_to_classes(checkpoint, model, ("a", "b", "c")) == "of 3 classes, 3 started afresh (a, b, c)."
    assert torch.equal(checkpoint["state_dict"]["roi_head.bbox_head.fc_cls.bias"], model.roi_head.bbox_head.fc_cls.bias)


@pytest.mark.parametrize(("classes", "said"), [(("a", "b", "c"), "in their order"), (("a", "b"), "all start afresh")])
def test_a_checkpoint_without_names(classes, said, tiny):
    given = tiny("faster").checkpoint["state_dict"]
    model, weights = model_for(tiny("faster"), classes), dict(given)
    assert said in fit_to_classes(weights, model, classes)
    model.load_state_dict(weights)
    assert torch.equal(model.roi_head.bbox_head.fc_cls.bias, given["roi_head.bbox_head.fc_cls.bias"]) == (
        "c" in classes
    )


def test_a_one_stage_head_has_rows_for_each_anchor():
    model = torch.nn.ModuleDict({"head": MODELS.build(dict(type="RetinaHead", num_classes=2, in_channels=4))})
    bias = torch.arange(27.0)
    checkpoint = {"meta": {"CLASSES": ("a", "b", "c")}, "state_dict": {"head.retina_cls.bias": bias}}
    fit_to_classes(checkpoint, model, ("c", "a"))
    assert torch.equal(checkpoint["state_dict"]["head.retina_cls.bias"], bias.view(9, 3)[:, [2, 0]].flatten())


def test_train_says_what_it_carried_over(cli, demo_config):
    cfg = load_config(demo_config, {"model.roi_head.bbox_head.num_classes": 3})
    given = MODELS.build(cfg.model).state_dict()
    torch.save({"state_dict": given, "meta": {"dataset_meta": {"classes": ("hat", "fox", "Rabbit Ears")}}}, "start.pth")
    options = "load_from=start.pth", "optim_wrapper.optimizer.lr=0"
    status, out, err = cli("train", demo_config, "--cfg-options", *options)
    assert status == 0, err
    assert "start.pth: of 2 classes, 1 carried over by name (rabbit ears) and 1 started afresh (costume ears)." in out
    assert "size mismatch" not in out
    key = "roi_head.screen.head.fc_cls.weight"
    assert torch.equal(read_checkpoint("work_dirs/tiny/epoch_1.pth")["state_dict"][key][[0, 2]], given[key][[2, 3]])
