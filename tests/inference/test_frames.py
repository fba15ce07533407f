"""Batching and decoding ahead, which `detect` does on a GPU, with the batch size set by hand."""

import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from mmdet_gbd import GBDError
from mmdet_gbd.apis.detect import detect_files
from mmdet_gbd.inference import frames
from mmdet_gbd.inference.pictures import Picture
from mmdet_gbd.inference.predictor import Predictor
from mmdet_gbd.tiling import Found
from tests.cli.test_detect_results import contents, files_in, film
from tests.tiny_models import photo, tiny  # noqa: F401

# ruff: noqa: F811


class Brightness:
    """A network whose one score depends on the pixels, and that fails on pictures of 48 rows."""

    name, classes, score_thr, tile, input_size = "brightness", ("dog",), 0, 100, None

    def __init__(self, batch_size, before=lambda pictures: None):
        self.batch_size, self.before, self.batches = batch_size, before, []

    def find(self, pictures, score_thr):
        self.batches += [len(pictures)] if pictures else []
        self.before(pictures)
        if any(len(pixels) == 48 for pixels, _ in pictures):
            raise GBDError("48 rows")
        box, label = np.float32([[5, 5, 20, 20]]), np.zeros(1, int)
        return [Found(box, np.float32([pixels.mean() / 255]), label) for pixels, _ in pictures]


@pytest.fixture(autouse=True)
def _in_a_folder_with_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for seed in range(10):
        cv2.imwrite(f"in/{seed}.png", photo(32, 40, seed))


def test_batches_write_the_same_files_and_errors_in_the_same_order():
    Path("in/1.png").write_text("no picture")
    cv2.imwrite("in/3.png", photo(48, 40))
    cv2.imwrite("in/7.png", photo(32, 120))  # In tiles
    film("in/4 whole.mp4", 5)
    film("in/5 refused.mp4", 20, side=48)
    film("long.avi", 40)
    content = Path("long.avi").read_bytes()
    Path("in/8 cut.avi").write_bytes(content[: len(content) // 2])
    alone, batched = Brightness(1), Brightness(4)
    expected, got = (detect_files(Predictor(one), ["in"], str(one.batch_size)) for one in (alone, batched))
    assert (got.errors, got.done, got.found) == (expected.errors, expected.done, expected.found)
    assert (len(got.errors), got.done) == (4, 9) and contents("4") == contents("1")
    assert set(alone.batches) == {1} and max(batched.batches) == 4


def test_the_next_batch_and_no_more_is_decoded_while_the_model_runs(monkeypatch):
    read, decoded, seen = frames.read_image, threading.Semaphore(0), []

    def counted(path):
        seen.append(path)
        decoded.release()
        return read(path)

    def wait_for_two_batches(pictures):
        if pictures[0].path == str(Path("in/0.png")):
            counts.append((all(decoded.acquire(timeout=60) for _ in range(6)), len(seen)))

    counts = []
    monkeypatch.setattr(frames, "read_image", counted)
    assert detect_files(Predictor(Brightness(3, wait_for_two_batches)), ["in"], "out").done == 10
    assert counts == [(True, 6)]


def test_large_pictures_make_small_batches(monkeypatch):
    monkeypatch.setattr(frames, "_BATCH_BYTES", 2 * 32 * 40 * 3)
    detect_files(Predictor(network := Brightness(8)), ["in"], "out")
    assert network.batches == [2] * 5


@pytest.mark.parametrize(("stop", "kept"), [(KeyboardInterrupt, 4), (ZeroDivisionError, 6)])
def test_a_stopped_run_keeps_its_results_and_leaves_no_thread(stop, kept):
    def stop_at_the_seventh(pictures):
        if any(path == str(Path("in/6.png")) for _, path in pictures):
            raise stop

    with pytest.raises(stop):
        detect_files(Predictor(Brightness(4, stop_at_the_seventh)), ["in"], "out")
    assert len(files_in("out/predictions.json")) == kept
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("decoding")]


@pytest.mark.parametrize("name", ["faster", "fast", "mask"])
def test_a_model_gives_a_batch_what_it_gives_each_picture(tiny, name, monkeypatch):
    detector = tiny(name).detector
    pictures = [Picture(photo(*size, seed)) for seed, size in enumerate([(48, 80), (80, 48), (24, 40), (48, 80)])]
    expected, passes = [detector(pixels, 0) for pixels, _ in pictures], []
    with detector.model.backbone.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0]))):
        found = detector.detect_batch(pictures, 0)
    assert passes == [3, 1]
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.names == theirs.names != []
        np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-5)
        np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=1e-2)
        assert name != "mask" or (ours.masks != theirs.masks).mean() < 1e-3


def test_batches_shrink_to_what_memory_holds(tiny):
    def hold_two(_, inputs):
        if len(inputs[0]) > 2:
            raise torch.cuda.OutOfMemoryError

    detector = tiny("faster").build()
    detector.network.batch_size = 4
    detector.model.backbone.register_forward_pre_hook(hold_two)
    outcome = detect_files(detector, ["in"], "out", draw=False)
    assert (outcome.done, outcome.errors, detector.batch_size) == (10, [], 2)
