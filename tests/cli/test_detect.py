import json
import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from mmdet_gbd.apis.inference import Detector
from mmdet_gbd.inference.media import Video, video_writer
from tests.tiny_models import photo, tiny  # noqa: F401

# ruff: noqa: F811
DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def detect(cli, tiny):
    options = tiny("faster").options

    def run(*inputs, out="out"):
        status, _, err = cli("detect", *inputs, *options, "--out-dir", out, "--score-thr", 0.1)
        assert "Traceback" not in err
        return status, json.loads(Path(out, "predictions.json").read_bytes()), re.findall(r"error: (.*)", err)

    return run


def save(path, seed=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(photo(seed=seed)[..., ::-1]).save(path)


def film(path, frames=3):
    with video_writer(Path(path), 30000 / 1001) as append:
        for seed in range(frames):
            append(photo(seed=seed))


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.*"))


def test_names_and_original_pixels(detect, tiny):
    status, predictions, _ = detect("photo.png")
    found = tiny("faster").detector("photo.png", 0.1)
    assert status == 0 and len(predictions) == len(found) > 0
    for entry, name, score, (x1, y1, x2, y2) in zip(predictions, found.names, found.scores, found.boxes, strict=True):
        box = pytest.approx([x1, y1, x2 - x1, y2 - y1], abs=0.01)
        assert entry == {"file": "photo.png", "label": name, "score": pytest.approx(score), "bbox": box}
    assert cv2.imread("out/photo.detected.jpg").shape == (48, 80, 3)


def test_a_turned_photo_is_read_upright(detect):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(photo()).save("turned.jpg", exif=exif)
    _, predictions, _ = detect("turned.jpg")
    assert 48 < max(entry["bbox"][1] + entry["bbox"][3] for entry in predictions) <= 80.01
    assert cv2.imread("out/turned.detected.jpg").shape == (80, 48, 3)


def test_same_names_and_repeated_inputs(detect):
    for seed, path in enumerate(["a/é 1.jpg", "a/é 1.PNG", "a/sub/é 1.jpg", "b/é 1.jpg", "a/.hidden.jpg"]):
        save(path, seed)
    Path("a/notes.txt").touch()
    Path("a/sub/loop").symlink_to("..")
    status, predictions, _ = detect("a", "b/é 1.jpg", "a/é 1.jpg")
    assert status == 0 and len({entry["file"] for entry in predictions}) == 4
    names = ["sub/é 1.detected.jpg", "é 1-2.detected.jpg", "é 1-3.detected.jpg", "é 1.detected.jpg"]
    assert listing("out") == ["predictions.json", *names]


def test_drawing_beside_the_inputs_harms_none(detect):
    save("photo.detected.jpg", 1)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert detect("photo.png", "photo.detected.jpg", out=".")[0] == 0
    assert {path: path.read_bytes() for path in before} == before
    assert {entry["file"] for entry in detect(".", out=".")[1]} == {"photo.png"}


def test_unreadable_files_lose_nothing_else(detect):
    Path("empty").mkdir()
    Path("cut.png").write_bytes(Path("photo.png").read_bytes()[:200])
    Path("text.mp4").write_text("not a video")
    bad = ["empty", "cut.png", "missing.jpg", "text.mp4"]
    status, predictions, errors = detect(*bad, "photo.png")
    assert status == 1 and [error.partition(":")[0] for error in errors] == bad
    assert {entry["file"] for entry in predictions} == {"photo.png"}
    assert detect("mistyped.png")[:2] == (1, predictions)


def test_videos(detect, tiny):
    film("clip é.mp4")
    film("long.avi", frames=40)
    Path("cut.avi").write_bytes(Path("long.avi").read_bytes()[:12000])
    status, predictions, errors = detect("cut.avi", "clip é.mp4")
    assert status == 1 and re.fullmatch(r"cut.avi: damaged or cut short: \d+ of 40 frames.*", *errors)
    assert predictions[0]["file"] == "cut.avi"
    for number, frame in enumerate(Video(Path("clip é.mp4"))):
        scores = [one["score"] for one in predictions if (one["file"], one["frame"]) == ("clip é.mp4", number)]
        np.testing.assert_allclose(scores, tiny("faster").detector(frame, 0.1).scores)
    drawn = Video(Path("out/clip é.detected.mp4"))
    assert [frame.shape for frame in drawn] == [(48, 80, 3)] * 3 and drawn.rate == pytest.approx(29.97)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_its_results(detect, monkeypatch, stop):
    save("second.png")
    usual = Detector.detect

    def interrupted(self, pixels, score_thr, path):
        if path == "second.png":
            os.kill(os.getpid(), stop)
        return usual(self, pixels, score_thr, path)

    monkeypatch.setattr(Detector, "detect", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    status, predictions, _ = detect("photo.png", "second.png")
    signal.signal(signal.SIGINT, before)
    assert status == 130 and {entry["file"] for entry in predictions} == {"photo.png"}


def test_explain_spares_its_picture(cli, tiny):
    status, _, err = cli("explain", "photo.png", *tiny("faster").options, "--out", "./photo.png")
    assert status == 1 and "this is the input photo.png" in err


@pytest.mark.parametrize(
    ("page", "written"),
    [("inference", ["out/photo.detected.jpg", "out/clip.detected.mp4", "why.jpg"]), ("deployment", ["model.onnx"])],
)
def test_the_manual(cli, tiny, page, written):
    if page == "deployment":
        pytest.importorskip("onnxruntime")
    shutil.copy(tiny("faster").weights, "epoch_4.pth")
    save("photo.jpg")
    save("holiday/beach.jpg")
    film("clip.mp4")
    text = (DOCS / f"{page}.md").read_text(encoding="utf-8")
    text = text.replace("faster_rcnn_gbd_r18_voc07", str(tiny("faster").config))
    text = text.replace("--weights best.safetensors", shlex.join(map(str, tiny("faster").options)))
    for command in re.findall(r"^mmdet-gbd (.*)", text, re.MULTILINE):
        status, _, err = cli(*shlex.split(command))
        assert status == 0, err
    scope = {}
    exec("".join(re.findall(r"```python(.*?)```", text, re.DOTALL)), scope)
    assert all(Path(path).stat().st_size for path in written) and "boxes" in scope
