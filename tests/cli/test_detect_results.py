"""What `detect` leaves on disk, with a stand-in for the model that makes many detections quickly."""

import json
import multiprocessing
import os
import re
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest

from mmdet_gbd import GBDError
from mmdet_gbd.apis.detect import detect_files
from mmdet_gbd.inference.media import Video, video_writer
from mmdet_gbd.inference.results import Detections
from tests.faults import room_for


class Finds:
    score_thr = 0.3
    batch_size = 1

    def __init__(self, count=1, before=lambda path: None):
        boxes = np.tile([1.0, 2, 11, 22], (count, 1))
        self.found = Detections(boxes, np.full(count, 0.5), np.zeros(count, int), ["dog"] * count)
        self.before = before

    def detect(self, pixels, score_thr, path=None):
        self.before(path)
        return self.found

    def needs_tiles(self, pixels):
        return False


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(side):
    return np.random.default_rng().integers(0, 256, (side, side, 3), np.uint8)


def save(*paths, side=32):
    for path in paths:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), noise(side))


def film(path, frames, side=32):
    with video_writer(Path(path), 25) as append:
        for _ in range(frames):
            append(noise(side))


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def files_in(path):
    return [entry["file"] for entry in json.loads(Path(path).read_bytes())]


def test_the_form_of_the_predictions():
    save("a.png", "b.png")
    outcome = detect_files(Finds(2), ["a.png", "b.png"], "out")
    entry = '{{"file": "{}.png", "label": "dog", "score": 0.5, "bbox": [1.0, 2.0, 10.0, 20.0]}}'
    assert outcome.path.read_text() == "[" + ",\n ".join(map(entry.format, "aabb")) + "]\n"
    assert (len(outcome.predictions), outcome.tally()) == (4, "dog: 4")
    assert detect_files(Finds(0), ["a.png"], "none").path.read_text() == "[]\n"


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_killed_run_leaves_its_results():
    save("a.png", "b.png", "c.png")
    detector = Finds(before=lambda path: path == "c.png" and os.kill(os.getpid(), 9))
    run = multiprocessing.get_context("fork").Process(target=detect_files, args=(detector, ["."], "out"))
    run.start()
    run.join()
    assert (run.exitcode, files_in("out/predictions.json")) == (-9, ["a.png", "b.png"])
    assert sorted(contents("out")) == ["a.detected.jpg", "b.detected.jpg", "predictions.json"]


@pytest.mark.parametrize("kind", ["video", "folder"])
def test_memory_is_flat_at_ten_times_the_input(kind):
    def peak(count):
        if kind == "video":
            film(f"{count}/clip.mp4", count)
        else:
            save(*(f"{count}/{n}.png" for n in range(count)))
        tracemalloc.start()
        try:
            assert detect_files(Finds(50), [str(count)], "out", draw=False).found["dog"] == 50 * count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)  # Whatever is imported on first use
    assert peak(200) < peak(20) + 500_000  # Keeping the entries would add 3 MB.


def test_an_earlier_run_is_moved_aside_and_nothing_else(capsys):
    save("first/a.png", "first/sub/b.png", "second/a.png", "out/mine.jpg", "out/sub/mine.jpg")
    film("first/c.mp4", 2)
    detect_files(Finds(), ["second"], "out/another run")
    others = contents("out")
    detect_files(Finds(), ["first"], "out")
    first = {name: content for name, content in contents("out").items() if name not in others}
    assert len(first) == 4
    for _ in range(2):
        detect_files(Finds(), ["second"], "out")
    assert f"now in {Path('out/earlier-1')}" in capsys.readouterr().err
    assert contents("out/earlier-1") == first and others.items() <= contents("out").items()
    own = {name for name in contents("out") if name not in others and not name.startswith("earlier-")}
    assert own == set(contents("out/earlier-2")) == {"a.detected.jpg", "predictions.json"}


def test_a_drawing_never_replaces_that_of_a_run_in_a_subfolder():
    save("in/sub/a.png")
    detect_files(Finds(), ["in/sub"], "out/sub")
    detect_files(Finds(), ["in"], "out")
    assert sorted(contents("out/sub")) == ["a-2.detected.jpg", "a.detected.jpg", "predictions.json"]


def test_every_file_of_a_folder_is_counted():
    save("in/a.png", "in/b.png", "in/c.png", "in/.d.png", "in/.cache/e.png", "in/old.detected.jpg", "in/sub/f.png")
    Path("in/b.png").write_bytes(Path("in/b.png").read_bytes()[:200])
    for name in ("x.txt", "sub/y.TXT", "raw.cr2", "README"):
        Path("in", name).touch()
    outcome = detect_files(Finds(), ["in/a.png", "in/sub", "in", "in/sub"], "out")
    assert [Path(name).name for name in files_in(outcome.path)] == ["a.png", "f.png", "c.png"]
    assert [error.partition(":")[0] for error in outcome.errors] == [str(Path("in/b.png"))]
    kinds = {".txt": 2, ".cr2": 1, "no suffix": 1, "hidden": 1, "hidden folder": 1, "earlier drawing": 1}
    assert outcome.passed_over == kinds
    assert str(outcome).startswith("Files done: 3. Failed: 1. Passed over: 7 (.txt: 2, ")


def test_a_drawing_that_cannot_be_written_stops_no_other():
    save("in/sub/a.png", "in/tub/b.png")
    Path("out").mkdir()
    Path("out/sub").touch()
    outcome = detect_files(Finds(), ["in"], "out")
    assert (outcome.done, len(outcome.predictions)) == (1, 2) and "a.detected.jpg: cannot be" in outcome.errors[0]


@pytest.mark.parametrize(
    ("large", "frames", "count", "full"),
    [
        ("b.png", 0, 1, "b.detected.jpg"),
        ("b.mp4", 2, 1, "b.detected.mp4"),  # FFmpeg holds so few frames back until the end.
        ("b.mp4", 40, 1, "b.detected.mp4"),
        ("b.png", 0, 80, "predictions.json"),
    ],
)
def test_a_full_disk_stops_the_run_and_leaves_only_whole_files(capfd, large, frames, count, full):
    save("a.png", "c.png")
    film(large, frames, side=256) if frames else save(large, side=256)
    with room_for(10_000), pytest.raises(GBDError, match=re.escape(f"{Path('out', full)}: cannot be written: File")):
        detect_files(Finds(count), ["a.png", large, "c.png"], "out")
    assert sorted(contents("out")) == ["a.detected.jpg", "predictions.json"]
    assert set(files_in("out/predictions.json")) == ({"a.png"} if full == "predictions.json" else {"a.png", large})
    assert not re.search("WARN|moov", capfd.readouterr().err)  # OpenCV's and FFmpeg's own complaints


def test_an_interrupted_video_keeps_its_frames():
    film("clip.mp4", 5)
    frames = iter(range(3, -1, -1))

    def interrupt(path):
        if not next(frames):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        detect_files(Finds(before=interrupt), ["clip.mp4"], "out")
    assert len(files_in("out/predictions.json")) == len(list(Video(Path("out/clip.detected.mp4")))) == 3
