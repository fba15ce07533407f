import json
from pathlib import Path

import pytest

from tests.cli.test_tiles import CONFIG, write_folder
from tools import run_evidence


def test_differences_come_with_their_standard_error():
    def seeds(*values):
        return {seed: dict.fromkeys(run_evidence.SCORES, value) for seed, value in enumerate(values)}

    text = run_evidence.summary({"plain": seeds(50, 53, 56), "gbd": seeds(56, 60, 64), "once": seeds(51)})
    rows = [[cell.strip() for cell in line.split("|")[1:4]] for line in text.splitlines()]
    assert ["plain", "3", "53.0 ± 3.0"] in rows
    assert ["gbd", "plain", "+7.0 ± 2.9"] in rows
    assert ["once", "gbd", "-9.0"] in rows


def test_the_mean_can_leave_out_classes(tmp_path):
    rows = [
        {"name": name, "objects": 9, **{score: {"value": value} for score in run_evidence.SCORES}}
        for name, value in (("car", 0.75), ("rare", 0.0), ("person", 0.25))
    ]
    (report := tmp_path / "report.json").write_text(json.dumps({"analysis": {"classes": rows}}))
    assert run_evidence.class_means(report, ["person", "car"]) == [0.5] * 3


def test_a_folder_is_trained_on_once_and_scored_on_either_split(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("small.py").write_text(CONFIG)
    command = ["small.py", "--data", str(write_folder(tmp_path / "cells", 60)), "--seeds", "5", "--device", "cpu"]
    run_evidence.main([*command, "--split", "val"])
    checkpoint = Path("work_dirs/cells_evidence/small/seed_5/epoch_1.pth")
    written = checkpoint.stat().st_mtime_ns
    run_evidence.main(command)
    assert checkpoint.stat().st_mtime_ns == written
    for table in ("runs.csv", "runs_on_val.csv"):
        assert list(run_evidence.read_runs(Path("work_dirs/cells_evidence", table))["small"]) == [5]
    capsys.readouterr()
    run_evidence.main(command)
    assert capsys.readouterr().out.startswith("| config | seeds |")
    with pytest.raises(SystemExit, match="--classes zebra: the scored split has only"):
        run_evidence.main([*command, "--classes", "zebra"])
    with pytest.raises(SystemExit, match="Pass another --work-dir"):
        run_evidence.main([*command, "--cfg-options", "optim_wrapper.optimizer.lr=0.1"])
