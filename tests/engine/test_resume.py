import os

import pytest
import torch

from mmdet_gbd.engine.resume import last_whole_checkpoint


def write(folder, *epochs):
    for time, epoch in enumerate(epochs):
        torch.save({"epoch": epoch}, folder / f"epoch_{epoch}.pth")
        os.utime(folder / f"epoch_{epoch}.pth", (time, time))


@pytest.mark.parametrize("note", [None, "", "/moved/away/epoch_10.pth", "epoch_9.pth", "epoch_11.pth"])
def test_the_last_whole_one_is_found_whatever_the_note_says(note, tmp_path):
    write(tmp_path, 9, 10, 11)
    (tmp_path / "epoch_11.pth").write_bytes((tmp_path / "epoch_11.pth").read_bytes()[:300])
    if note is not None:
        (tmp_path / "last_checkpoint").write_text(note)
    assert last_whole_checkpoint(tmp_path).name == "epoch_10.pth"


def test_an_earlier_longer_run_is_not_resumed(tmp_path):
    write(tmp_path, 12, 1, 2)
    (tmp_path / "last_checkpoint").write_text(str(tmp_path / "epoch_2.pth"))
    assert last_whole_checkpoint(tmp_path).name == "epoch_2.pth"


def test_nothing_to_resume(tmp_path):
    assert last_whole_checkpoint(tmp_path / "new") is None
