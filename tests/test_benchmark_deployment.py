import importlib
import json
import sys
from argparse import Namespace
from pathlib import Path

import cv2

from tests.deploy.graphs import bright_graph, lamp, save

ROOT = Path(__file__).resolve().parents[1]


def test_an_exported_file_is_timed_tabulated_and_plotted(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", "")  # The usual place, so that nothing is compiled anew
    benchmark, plot = map(importlib.import_module, ("benchmark_deployment", "plot_deployment"))
    for name in "ab":
        cv2.imwrite(str(tmp_path / f"{name}.jpg"), lamp())
    contender = benchmark.Contender("lamps", save(bright_graph(), tmp_path / "model.onnx"), [ROOT])
    times = benchmark.measure([contender], 1, tmp_path, Namespace(photos=tmp_path, count=2, many=5, frames=2, starts=1))
    assert len(times["photo"]["lamps"]) == 2 and list(times["cold"]) == ["lamps"]
    assert list(times["files"]) == ["lamps, 2 photos", "lamps, 2 frames of 1280x720"]

    times["photo"] = {"old": [[0.8, 0.7]], "lamps": [[0.2, 0.1]], "YOLO11s, untrained": [[0.1, 0.1]]}
    assert list(benchmark.tables(times))[3].startswith("| lamps | 200 | 100 | 4.00x | 2.00x |")
    (tmp_path / "times.json").write_text(json.dumps({"machine": benchmark.machine(), "threads": {1: times, 2: times}}))
    arguments = [tmp_path / "times.json", tmp_path / "plot.svg", "--ap", "lamps", 60, "--peer", "other", 65, 900]
    monkeypatch.setattr(sys, "argv", ["plot", *map(str, arguments)])
    plot.main()
    assert "other (timed apart)" in (tmp_path / "plot.svg").read_text()
