"""Plot AP against time a photo, from the file that `benchmark_deployment.py` wrote."""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from plot_results import MARKERS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", type=Path, metavar="FILE.json")
    parser.add_argument("out", type=Path, help="a PNG, PDF or SVG file")
    parser.add_argument(
        "--ap", nargs=2, action="append", required=True, metavar=("NAME", "AP"), help="a row without one is a line"
    )
    parser.add_argument(
        "--peer", nargs=3, action="append", default=[], metavar=("NAME", "AP", "MS"), help="timed apart, on one thread"
    )
    parser.add_argument("--label", default="AP on VOC2007 test", help="of the AP's axis")
    args = parser.parse_args()
    results, scores = json.loads(args.times.read_text()), {name: float(ap) for name, ap in args.ap}

    figure = Figure(figsize=(11, 4.8), layout="constrained")
    panels = figure.subplots(1, len(results["threads"]), sharey=True, squeeze=False)[0]
    handles = {}
    for axes, (threads, times) in zip(panels, results["threads"].items(), strict=True):
        if unknown := scores.keys() - times["photo"].keys():
            parser.error(f"{args.times} has no {', '.join(unknown)}. It has {', '.join(times['photo'])}.")
        rows = [(name, scores.get(name), 1e3 * np.mean(seconds, axis=0)[0]) for name, seconds in times["photo"].items()]
        rows += [(f"{name} (timed apart)", float(ap), float(ms)) for name, ap, ms in args.peer if threads == "1"]
        for index, (name, ap, ms) in enumerate(rows):
            if ap is None:
                handles[name] = axes.axvline(ms, color=f"C{index}", linestyle="--")
            else:
                (handles[name],) = axes.plot(ms, ap, MARKERS[index % len(MARKERS)], color=f"C{index}", fillstyle="none")
        axes.set(title=f"{threads} thread{'s' * (threads != '1')}", xlabel="milliseconds a photo", xlim=(0, None))
        axes.grid(alpha=0.3)
    every_ap = [*scores.values(), *(float(ap) for _, ap, _ in args.peer)]
    panels[0].set(ylabel=args.label, ylim=(min(every_ap) - 3, max(every_ap) + 3))
    figure.suptitle(results["machine"], fontsize="medium")
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(args.out, dpi=100)


if __name__ == "__main__":
    main()
