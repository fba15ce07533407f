"""Plot accuracy against latency for the timed models of configs/gbd/metafile.yml."""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

import mmengine
from matplotlib.figure import Figure

ZOO = Path(__file__).parents[1] / "configs" / "gbd"
LATENCY = "inference time (ms/im)"
MARKERS = "osD^vP<>X*h"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a PNG, PDF or SVG file")
    args = parser.parse_args()
    seeds = defaultdict(list)
    with (ZOO / "evidence" / "runs.csv").open(newline="") as file:
        for run in csv.DictReader(file):
            seeds[run["config"]].append(float(run["AP50"]))

    figure = Figure(figsize=(11, 4.8), layout="constrained")
    whole, detail = figure.subplots(1, 2)
    timed = [model for model in mmengine.load(ZOO / "metafile.yml")["Models"] if LATENCY in model["Metadata"]]
    for index, model in enumerate(timed):
        name, latency = model["Name"], model["Metadata"][LATENCY][0]["value"]
        score = model["Results"][0]["Metrics"]["box AP50"]
        style = {"color": f"C{index}", "marker": MARKERS[index % len(MARKERS)], "linestyle": ""}
        whole.plot(latency, score, label=name, **style)
        if name in seeds:
            detail.plot(latency, score, **style)
            detail.vlines(latency, min(seeds[name]), max(seeds[name]), style["color"])
    whole.set(title="All models", xlim=(0, None), ylabel="AP50 on VOC2007 test")
    detail.set(title="The ResNet-18 rows; lines span three seeds")
    for axes in (whole, detail):
        axes.set_xlabel("milliseconds a photo, on two CPU cores in float32")
        axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(args.out, dpi=100)


if __name__ == "__main__":
    main()
