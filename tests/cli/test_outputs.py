"""No command's output costs the user a file, and a full disk gives one message."""

import os
import shutil
from pathlib import Path

import pytest
import torch

from tests.faults import room_for
from tests.tiny_models import tiny  # noqa: F401

# ruff: noqa: F811


@pytest.fixture(params=["svd", "publish", "export", "explain"])
def command(request, tiny):
    """A command's arguments, which end with its output."""
    model = tiny("faster")
    if request.param == "export":
        pytest.importorskip("onnxruntime")
    return {
        "svd": ("svd", model.weights, "--out", Path("out/new.pth")),
        "publish": ("publish", model.config, model.weights, "--out", Path("out/new.safetensors")),
        "export": ("export", *model.options, "--out", Path("out/new.onnx")),
        "explain": ("explain", "photo.png", *model.options, "--out", Path("out/new.jpg")),
    }[request.param]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_what_was_there_is_kept(cli, command):
    out = command[-1]
    out.parent.mkdir()
    out.write_bytes(b"second")
    out.with_stem("new.earlier-1").write_bytes(b"first")
    before = contents("out")
    with room_for(10_000):
        status, _, err = cli(*command)
    assert (status, err.splitlines()[-1]) == (1, f"error: {out}: cannot be written: File too large.")
    assert contents("out") == before

    status, _, err = cli(*command)
    assert status == 0 and f"The earlier {out} is now {out.with_stem('new.earlier-2')}" in err
    after = contents("out")
    assert len(after.pop(out.name)) > 10_000
    assert after == {f"new.earlier-1{out.suffix}": b"first", f"new.earlier-2{out.suffix}": b"second"}


def test_the_same_result_is_kept_once(cli, tiny):
    for _ in range(2):
        assert cli("publish", tiny("faster").config, tiny("faster").weights, "--out", "out/a.safetensors")[0] == 0
    assert os.listdir("out") == ["a.safetensors"]


@pytest.mark.parametrize("name", ["svd", "svm"])
@pytest.mark.parametrize(
    ("out", "cause"), [("epoch_3.pth", "a training checkpoint"), ("link.pth", "the input"), ("folder.pth", "a folder")]
)
def test_checkpoints_that_may_not_be_replaced(cli, tiny, name, out, cause):
    shutil.copy(tiny("faster").weights, "epoch_4.pth")
    os.link("epoch_4.pth", "link.pth")
    os.mkdir("folder.pth")
    torch.save(tiny("faster").checkpoint | {"optimizer": {}, "message_hub": {}}, "epoch_3.pth")
    before = sorted(os.listdir())
    status, _, err = cli(name, *[tiny("faster").config] * (name == "svm"), "epoch_4.pth", "--out", out)
    assert status == 1 and f"{out}: this is {cause}" in err
    assert sorted(os.listdir()) == before
