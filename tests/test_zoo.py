"""The zoo's README, its metafile, the runs behind them and the configs all say the same."""

import csv
import re
import statistics
import subprocess
import sys
from pathlib import Path

import mmengine
import pytest
from mmdet.registry import MODELS
from PIL import Image

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.files import shipped_weights

ROOT = Path(__file__).parents[1]
ZOO = ROOT / "configs/gbd"
(METAFILE,) = mmengine.load(ROOT / "model-index.yml")["Import"]
LISTED = {model["Name"]: model for model in mmengine.load(ROOT / METAFILE)["Models"]}
RUNS = list(csv.DictReader((ZOO / "evidence/runs.csv").read_text().splitlines()))
MEASURED, UNTRAINED = (ZOO / "README.md").read_text().split("## Configs without scores")
METRICS = ("AP50", "AP75", "AP")


def table_rows(text):
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        header, _, *rows = ([cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table.splitlines())
        yield from (dict(zip(header, row, strict=True)) for row in rows)


def linked_config(row):
    return re.search(r"\]\((.*\.py)\)", row["Config"])[1]


ROWS = {Path(linked_config(row)).stem: row for row in table_rows(MEASURED) if "Config" in row}


def test_the_same_models_are_listed():
    assert set(ROWS) == set(LISTED) >= {run["config"] for run in RUNS}


@pytest.mark.parametrize("name", LISTED)
def test_the_readme_agrees_with_the_metafile_and_the_config(name):
    model, row = LISTED[name], ROWS[name]
    about, (result,) = model["Metadata"], model["Results"]
    assert ROOT / model["Config"] == ZOO / linked_config(row)
    assert result["Metrics"] == {f"box {key}": float(row[key].split()[0]) for key in METRICS if key in row}
    times = [entry["value"] for entry in about.get("inference time (ms/im)", [])]
    assert times == ([int(row["Time (ms)"])] if "Time (ms)" in row else [])
    cfg = load_config(ROOT / model["Config"])
    assert about["Epochs"] == cfg.train_cfg.max_epochs
    if "Params (M)" in row:
        count = sum(weight.numel() for weight in MODELS.build(cfg.model).parameters())
        assert (about["Parameters"], row["Params (M)"]) == (count, f"{count / 1e6:.1f}")
    if "Weights" in model:
        assert (ZOO / re.search(r"\]\((.*)\)", row["Download"])[1]).samefile(shipped_weights(model["Weights"]))
    else:
        assert not row.get("Download")


@pytest.mark.parametrize("name", sorted({run["config"] for run in RUNS}))
def test_means_and_spreads_come_from_the_runs(name):
    for key in METRICS:
        scores = [float(run[key]) for run in RUNS if run["config"] == name]
        spread = f" ± {statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
        assert (ROWS[name][key], ROWS[name]["Seeds"]) == (f"{statistics.mean(scores):.1f}{spread}", str(len(scores)))


def named_files(text):
    return {path.stem for pattern in re.findall(r"^\| `(.*\.py)`", text, re.MULTILINE) for path in ZOO.glob(pattern)}


def test_every_other_config_is_said_to_be_untrained():
    assert named_files(UNTRAINED) == {path.stem for path in ZOO.rglob("*.py")} - set(LISTED) - named_files(MEASURED)


def test_the_plot_is_drawn(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools/plot_results.py", tmp_path / "plot.png"], check=True)
    assert Image.open(tmp_path / "plot.png").size == Image.open(ROOT / "docs/images/results.png").size
