import os
import pickle
import re
from pathlib import Path

import pytest
import torch

from mmdet_gbd import GBDError
from mmdet_gbd.checkpoints.reading import read_checkpoint

WORK = Path("work_dirs/tiny")


def steps(output):
    return re.findall(r"Epoch\(train\) +\[(\d+)\]\[(\d+)/", output)


def one_line_error(result):
    status, _, err = result
    assert status == 1
    assert "Traceback" not in err
    (line,) = [line for line in err.splitlines() if line.startswith("error: ")]
    return line


def test_train_resume_and_test(cli, demo_config, tmp_path):
    status, out, err = cli("train", demo_config, "--resume")
    assert (status, steps(out)) == (0, [("1", "1"), ("1", "2")]), err
    assert "recall" in next(WORK.glob("*/*.log")).read_text().lower()

    # As if the run had been killed while writing the next one, and someone had put a program in the first.
    (WORK / "epoch_2.pth").write_bytes((WORK / "epoch_1.pth").read_bytes()[:9999])
    checkpoint = read_checkpoint(WORK / "epoch_1.pth")
    checkpoint["meta"]["config"] = "open('ran', 'w').close()"
    torch.save(checkpoint, WORK / "epoch_1.pth")
    status, out, err = cli("train", demo_config, "--resume", "--cfg-options", "train_cfg.max_epochs=2")
    assert (status, steps(out)) == (0, [("2", "1"), ("2", "2")]), err
    assert not Path("ran").exists()
    assert read_checkpoint(WORK / "epoch_2.pth")["meta"]["dataset_meta"]["classes"] == ("rabbit ears", "costume ears")

    status, out, err = cli(
        "test", WORK / "tiny.py", WORK / "epoch_2.pth", "--out", "r.pkl", "--show-dir", tmp_path / "s"
    )
    assert status == 0, err
    assert re.search(r"coco/bbox_mAP: .*images_per_second: \d", out)
    assert len(pickle.loads(Path("r.pkl").read_bytes())) == len(list((tmp_path / "s").iterdir())) == 5


def test_a_fast_rcnn_runs_with_few_kernels_unless_told_otherwise(cli, demo_config, monkeypatch):
    def capacities(*command, **given):
        others = {name: value for name, value in os.environ.items() if not name.endswith("_CACHE_CAPACITY")}
        monkeypatch.setattr(os, "environ", others | given)
        status, _, err = cli(*command, "--device", "cpu")
        assert status == 0, err
        return os.environ.get("LRU_CACHE_CAPACITY"), os.environ.get("ONEDNN_PRIMITIVE_CACHE_CAPACITY")

    assert capacities("train", demo_config) == ("8", "0")
    detect = ("detect", next(Path().rglob("*.png")), "--weights", WORK / "epoch_1.pth", "--config", demo_config)
    assert capacities(*detect) == ("8", "0")
    assert capacities(*detect, LRU_CACHE_CAPACITY="5") == ("5", "0")


def test_auto_scale_lr(cli, demo_config):
    status, out, err = cli("train", demo_config, "--auto-scale-lr", "--cfg-options", "train_dataloader.batch_size=8")
    assert status == 0, err
    assert "lr: 4.0000e-03" in out  # Eight images a step, where the base has four


def test_a_checkpoint_that_does_not_fit_is_refused(cli, demo_config):
    assert cli("train", demo_config)[0] == 0
    test = ("test", demo_config, WORK / "epoch_1.pth", "--cfg-options")
    other = torch.load(WORK / "epoch_1.pth", weights_only=False)
    other["meta"]["dataset_meta"]["classes"] = ("cat", "dog")
    torch.save(other, "other.pth")
    assert "other.pth: made for other classes" in one_line_error(cli("test", demo_config, "other.pth"))
    assert "blocks.1" in one_line_error(cli(*test, "model.roi_head.bbox_head.block.num_blocks=2"))


def test_classes_in_another_order_score_the_same(cli, demo_config):
    assert cli("train", demo_config)[0] == 0
    Path("swapped.py").write_text(
        "_base_ = 'tiny.py'\n"
        "test_dataloader = dict(dataset=dict(metainfo=dict(classes=('costume ears', 'rabbit ears'))))"
    )
    found = []
    for config in (demo_config, "swapped.py"):
        assert cli("test", config, WORK / "epoch_1.pth", "--out", "found.pkl")[0] == 0
        found.append(pickle.loads(Path("found.pkl").read_bytes())[0]["pred_instances"])
    assert len(found[0]["labels"])
    assert torch.equal(found[0]["labels"], 1 - found[1]["labels"])
    assert torch.equal(found[0]["scores"], found[1]["scores"])


def test_a_non_finite_loss_names_the_images_and_saves_nothing(cli, demo_config):
    message = one_line_error(cli("train", demo_config, "--cfg-options", "optim_wrapper.optimizer.lr=1e30"))
    assert "Step 2 gave a non-finite" in message
    assert len(re.findall(r"train/\d{4}\.png", message)) == 4
    assert not list(WORK.glob("*.pth"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "fast_rcnn_gbd_bninception_cocoa"], "Did you mean fast_rcnn_gbd_bninception_coco?"),
        (["train", "fast_rcnn_gbd_bninception_coco"], "data/coco"),
        (["train", "tiny.py", "--cfg-options", "lr"], "expected KEY=VALUE"),
        (["train", "tiny.py", "--resume", "gone.pth"], "gone.pth: no such checkpoint"),
        (["train", "tiny.py", "--cfg-options", "model.roi_head.bbox_head.clases=3"], "clases"),
        (["train", "tiny.py", "--cfg-options", "train_cfg.max_epoch=3"], "Did you mean train_cfg.max_epochs?"),
        (["train", "tiny.py", "--cfg-options", "optim_wrapper.optimizer.speed=3"], "argument 'speed'"),
        (["test", "tiny.py", "gone.pth"], "gone.pth: no such checkpoint"),
        (["test", "tiny.py", "tiny.py"], "not a checkpoint"),
        (["test", "tiny.py", "tiny.py", "--out", "r.json"], "must end in .pkl"),
    ],
)
def test_mistakes_print_one_message(arguments, message, cli, demo_config):
    assert message in one_line_error(cli(*arguments))


def test_a_backbone_that_does_not_fit_the_neck(cli, demo_config):
    with demo_config.open("a") as file:
        file.write("model = dict(neck=dict(type='FPN', in_channels=[32], out_channels=64, num_outs=1))\n")
    message = one_line_error(cli("train", demo_config))
    assert "tiny.py: model.neck.in_channels is [32], but the backbone gives maps of [64] channels" in message


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (GBDError("a.json: empty."), "error: a.json: empty."),
        (ValueError("two\nlines"), "error: ValueError (two lines)"),
        (AssertionError(), "error: AssertionError (`raise error` in "),
    ],
)
def test_the_traceback_is_shown_only_on_request(error, line, cli, monkeypatch):
    def fail(args):
        raise error

    monkeypatch.setattr("mmdet_gbd.cli.train.run", fail)
    assert one_line_error(cli("train", "any.py")).startswith(line)
    status, _, err = cli("train", "any.py", "--traceback")
    assert (status, "Traceback" in err, err.splitlines()[-1].startswith(line)) == (1, True, True)
