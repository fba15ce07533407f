import pickle
import re
import shlex
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from mmdet.datasets.transforms import LoadProposals
from mmdet.registry import DATASETS, MODELS
from mmengine.config import Config

from mmdet_gbd.apis.config import load_config, parse_options
from mmdet_gbd.cli.propose import FORMATS
from mmdet_gbd.proposals import formats, prepare_proposals
from mmdet_gbd.proposals.store import ProposalStore
from tests.proposals.conftest import _empty_cache, cfg  # noqa: F401

MANUAL = Path(__file__).parents[2] / "docs/proposals.md"
FASTER_RCNN = """
_base_ = "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"
model = dict(
    backbone=dict(depth=18, base_channels=4, stem_channels=4, init_cfg=None),
    neck=dict(in_channels=[4, 8, 16, 32], out_channels=4),
    rpn_head=dict(in_channels=4, feat_channels=4),
    roi_head=dict(bbox_roi_extractor=dict(out_channels=4), bbox_head=dict(in_channels=4, fc_out_channels=4)),
)
pipeline = [dict(type="LoadImageFromFile"), dict(type="Resize", scale=(48, 32)), dict(type="PackDetInputs")]
test_dataloader = dict(dataset=dict(pipeline=pipeline))
"""


@pytest.fixture(autouse=True)
def _project(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = request.getfixturevalue("cfg")
    config.val_dataloader = config.test_dataloader = config.train_dataloader
    Path("my_config.py").write_text("".join(f"{key} = {value!r}\n" for key, value in config.to_dict().items()))


@pytest.fixture
def faster_rcnn():
    Path("faster_rcnn.py").write_text(FASTER_RCNN)
    model = MODELS.build(Config.fromfile("faster_rcnn.py").model)
    torch.save({"state_dict": model.state_dict()}, "faster_rcnn.pth")
    return model


def advised(out):
    return load_config("my_config.py", parse_options(shlex.split(out.partition("--cfg-options")[2])))


def test_the_manual(cli, faster_rcnn):
    commands = re.findall(r"^mmdet-gbd (.*)", MANUAL.read_text(), re.MULTILINE)
    assert len(commands) == 5
    for command in commands:
        status, out, err = cli(*shlex.split(command))
        assert status == 0, err
        assert re.search(r"train: 12 images, .*% at 100, .*% at 300, .*% at 1000", out)
    made, imported = (dict(ProposalStore(path).items()) for path in ("proposals.gbdp", "imported.gbdp"))
    assert len(made) == 12
    np.testing.assert_equal(imported, made)
    exported = pickle.loads(Path("exported/val.pkl").read_bytes())["images/im0.png"]
    assert LoadProposals()({"proposals": exported})["proposals"].max(0)[2:].tolist() == [96, 64]

    cv2.imwrite("photo.jpg", cv2.imread("data/images/im0.png"))
    exec(re.search(r"```python(.*?)```", MANUAL.read_text(), re.DOTALL)[1], {})
    assert len(ProposalStore("mine.gbdp")) == 1


def test_rpn_serves_training_and_new_pictures_alike(cli, faster_rcnn):
    _, out, _ = cli("propose", "my_config.py", "--rpn", "faster_rcnn.py", "faster_rcnn.pth")
    config = advised(out)
    prepare_proposals(config, ["train"])
    cached = DATASETS.build(config.train_dataloader.dataset)[0]["data_samples"].proposals.bboxes
    assert 96 < cached.max() <= 192  # The network saw the picture at half size, and the pipeline doubles it.

    config.model = Config.fromfile("faster_rcnn.py").model | dict(type="FastRCNN")
    del config.model["rpn_head"]
    config.test_dataloader.dataset.pipeline = [
        s for s in config.test_dataloader.dataset.pipeline if "Ann" not in s.type
    ]
    with pytest.warns(UserWarning, match="checkpoint is None"):
        model = init_detector(config, device="cpu")
    found = inference_detector(model, cv2.imread("data/images/im0.png"))
    torch.testing.assert_close(found.proposals.bboxes, cached)

    torch.nn.init.normal_(faster_rcnn.rpn_head.rpn_cls.weight)
    torch.save(faster_rcnn.state_dict(), "faster_rcnn.pth")  # Other weights under the same name
    assert not torch.equal(DATASETS.build(config.train_dataloader.dataset)[0]["data_samples"].proposals.bboxes, cached)


def test_weights_of_another_network(cli, faster_rcnn):
    torch.save(faster_rcnn.backbone.state_dict(), "other.pth")
    status, _, err = cli("propose", "my_config.py", "--rpn", "faster_rcnn.py", "other.pth")
    assert status == 1 and "other.pth: does not fit" in err


def test_advice_for_a_store(cli):
    _, out, _ = cli("propose", "my_config.py", "--out", "a.gbdp")
    assert advised(out).proposals == dict(store=str(Path("a.gbdp").resolve()), method="selective_search")
    _, out, _ = cli("propose", "my_config.py", "--out", "my store.gbdp")
    assert "add this line to the config: proposals = {" in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--import a.pkl --out a.gbdp", "go together"),
        ("--import a.pkl --format mmdet3", "needs a place"),
        ("--out a.pkl", "ends in .gbdp"),
        ("--import b.pkl --format mmdet3 --out a.gbdp", "b.pkl: no such"),
        ("--import a.pkl --format mmdet3 --out a.gbdp", "im5.png and 6 more"),
        ("--import a.pkl --format detectron2 --out a.gbdp", "a.pkl: cannot be read as detectron2"),
        ("--import a.pkl a.pkl --format mmdet3 --out a.gbdp", "one for each of train, val, test"),
    ],
)
def test_mistakes_print_one_message(cli, arguments, cause):
    Path("a.pkl").write_bytes(pickle.dumps({"images/im0.png": dict(bboxes=[[0, 0, 9, 9]])}))
    status, _, err = cli("propose", "my_config.py", *arguments.split())
    assert status == 1 and cause in err and len(err.splitlines()) == 1
    assert not Path("a.gbdp").exists()


def test_help_lists_every_format():
    assert tuple(formats._READERS) == FORMATS


@pytest.mark.parametrize(
    "arguments",
    [
        "--import ex/val.pkl --format mmdet3 --export ./ex",
        "--splits val --out a.gbdp --cfg-options proposals.store=ex/../a.gbdp",
    ],
)
def test_an_output_never_replaces_what_is_read(cli, arguments):
    assert cli("propose", "my_config.py", "--out", "a.gbdp", "--export", "ex")[0] == 0
    before = {path: path.stat().st_ino for path in Path().rglob("*.*")}
    status, _, err = cli("propose", "my_config.py", *arguments.split())
    assert status == 1 and "which would be lost" in err
    assert {path: path.stat().st_ino for path in Path().rglob("*.*")} == before


def test_earlier_outputs_are_kept(cli):
    command = "propose", "my_config.py", "--splits", "val", "--out", "a.gbdp", "--export", "ex"
    cli(*command)
    before = [Path(name).read_bytes() for name in ("a.gbdp", "ex/val.pkl")]
    assert cli(*command, "--cfg-options", "proposals.count=1")[0] == 0
    assert [Path(name).read_bytes() for name in ("a.earlier-1.gbdp", "ex/val.earlier-1.pkl")] == before
    assert {len(boxes) for _, boxes in ProposalStore("a.gbdp").items()} == {1}
