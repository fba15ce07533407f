import pathlib

import mmengine.runner.runner
import numpy as np
import pytest
import torch
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from mmdet_gbd import GBDError, downloads
from tests.faults import damage, room_for


def load(path):
    return CheckpointLoader.load_checkpoint(str(path), map_location="cpu")


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [True, False])
def test_what_mmengine_stores_is_read(zipped, tmp_path):
    stored = {"weight": torch.ones(2), "log": HistoryBuffer([1.0, 3.0], [1, 1]), "best": np.float64(0.5)}
    torch.save(stored, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    loaded = load(tmp_path / "a.pth")
    assert (loaded["weight"].tolist(), loaded["log"].mean(), loaded["best"]) == ([1, 1], 2, 0.5)


@pytest.mark.parametrize("by_url", [False, True])
def test_a_checkpoint_cannot_run_code(by_url, tmp_path, monkeypatch):
    marker, path = tmp_path / "ran", tmp_path / "a.pth"
    monkeypatch.setattr(downloads, "_fetch", lambda *_: path)
    for payload in (
        Calls(pathlib.Path.touch, marker),
        Calls(open, str(marker), "w"),
        Calls(getattr, HistoryBuffer, "mro"),
    ):
        torch.save({"meta": payload}, path)
        with pytest.raises(GBDError, match=r"a\.pth: .*code and not data"):
            load("https://example.invalid/a.pth" if by_url else path)
    assert not marker.exists()


def test_a_torchscript_program_is_refused(tmp_path):
    torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save(str(tmp_path / "a.pth"))
    with pytest.raises(GBDError, match=r"a\.pth: cannot be loaded"):
        load(tmp_path / "a.pth")


def test_a_cut_file_is_named(tmp_path):
    torch.save({"weight": torch.ones(999)}, tmp_path / "a.pth")
    (tmp_path / "a.pth").write_bytes((tmp_path / "a.pth").read_bytes()[:2000])
    with pytest.raises(GBDError, match=r"a\.pth: .*cut short"):
        load(tmp_path / "a.pth")


def test_damage_inside_a_tensor_is_named(tmp_path):
    torch.save({"weight": torch.ones(9999)}, tmp_path / "a.pth")
    damage(tmp_path / "a.pth")
    with pytest.raises(GBDError, match=r"a\.pth: .*fails its CRC"):
        load(tmp_path / "a.pth")


@pytest.mark.skipif(not hasattr(torch.serialization, "set_crc32_options"), reason="this PyTorch always writes CRCs")
def test_a_checkpoint_saved_without_crcs_is_read(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"weight": torch.ones(2)}, tmp_path / "a.pth")
    finally:
        torch.serialization.set_crc32_options(True)
    assert load(tmp_path / "a.pth")["weight"].tolist() == [1, 1]


def test_a_full_disk_is_named(tmp_path):
    with room_for(10_000), pytest.raises(GBDError, match=r"a\.pth: cannot be written: File too large"):
        mmengine.runner.runner.save_checkpoint({"weight": torch.ones(99_999)}, str(tmp_path / "a.pth"))
    assert not any(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_file(tmp_path):
    save = mmengine.runner.runner.save_checkpoint
    save({"epoch": 1}, str(tmp_path / "a.pth"))
    with pytest.raises(TypeError, match="generator"):
        save({"epoch": (step for step in ())}, str(tmp_path / "a.pth"))
    assert load(tmp_path / "a.pth") == {"epoch": 1}
    assert [path.name for path in tmp_path.iterdir()] == ["a.pth"]
