import json
from pathlib import Path

import pytest

from tests.cli.test_tiles import write_folder
from tools import benchmark_finetuning as tool


def test_times_follow_from_each_other_and_finished_runs_are_kept(tmp_path, monkeypatch, capsys):
    """The trainers are stand-ins, which find the first one, two or three of the objects."""
    data, calls = write_folder(tmp_path / "cells", 30), []

    def finding(count):
        boxes = [[x, 20, x + 30, 50] for x in (10, 50, 150)][:count]
        return [{"img_path": str(data / "val/a.png"), "bboxes": boxes, "scores": [1] * count, "labels": [0] * count}]

    def ours(config, folder, arguments, work):
        calls.append(" ".join(map(str, arguments)))
        return (240, finding(2)) if config else (90, finding(3))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tool, "run_ours", ours)
    monkeypatch.setattr(tool, "run_detr", lambda home, seconds, seed, work: (seconds, finding(1)))
    monkeypatch.setattr(tool, "find_spec", lambda name: True)
    command = ["cells", "--cfg-options", "recipe:min_epoch_images=4"]
    tool.main([*command, "--methods", "default", "recipe"])
    tool.main(command)
    seeded = "--cfg-options randomness.seed=0"
    assert calls == [seeded, f"{seeded} min_epoch_images=4", f"--minutes 2.0 {seeded}"]
    with pytest.raises(SystemExit, match="Add recipe to --methods"):
        tool.main([*command, "--methods", "budget"])
    home = Path("work_dirs/finetuning_benchmark")
    assert [run[1:5] for run in tool.read_runs(home / "runs.csv")] == [
        ("default", 0, 1.5, 100),
        ("recipe", 0, 4, 66.3),
        ("detr", 0, 3, 33.7),
        ("budget", 0, 1.5, 100),
    ]
    assert (home / "table.md").read_text() in capsys.readouterr().out
    assert (home / "plot.png").read_bytes().startswith(b"\x89PNG")

    labels = json.loads((data / "val.json").read_text())
    (data / "val.json").write_text(json.dumps(labels | {"annotations": labels["annotations"][1:]}))
    with pytest.raises(SystemExit, match=r"test.json: the runs here had other data"):
        tool.main(command)


def test_a_failed_run_names_its_output(tmp_path):
    with pytest.raises(tool.GBDError, match=r"output.txt"):
        tool.timed(["-S", "-c", "raise SystemExit('no luck')"], tmp_path)
    assert "no luck" in (tmp_path / "output.txt").read_text()
