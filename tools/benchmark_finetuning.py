"""Measure AP against core-minutes of fine-tuning, for `train --data`, release 0.2.0's recipe and DETR.

Each run is a process of its own, on one thread and with an empty cache. Its time is that process's CPU time, from its
start to its trained model. DETR gets twice the time of `train --data`, and `train --data --minutes` half the time of
the recipe. All see the splits that `--data` finds, and pycocotools scores them on test. A stopped benchmark keeps its
finished runs, and starts the unfinished one again.
"""

import argparse
import csv
import io
import itertools
import json
import os
import pickle
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from terminaltables import GithubFlavoredMarkdownTable

from mmdet_gbd import GBDError
from mmdet_gbd.apis.finetune import config_for_folder
from mmdet_gbd.datasets.check import read_dataset
from mmdet_gbd.datasets.configs import config_classes, leaf_datasets
from mmdet_gbd.engine.resume import last_whole_checkpoint
from mmdet_gbd.engine.run_folder import BEST_MODEL

METHODS = {
    "default": "train --data",
    "recipe": "release 0.2.0's recipe",
    "detr": "DETR, ResNet-50",
    "budget": "train --data --minutes",
}
RECIPE = "faster_rcnn_gbd_dinov2_finetune"
TIME_SHARES = {"detr": (2, "default"), "budget": (0.5, "recipe")}  # of another method's time


class Run(NamedTuple):
    folder: str
    method: str
    seed: int
    core_minutes: float
    AP: float
    AP50: float


def read_runs(table: Path) -> list[Run]:
    with table.open(newline="", encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    return [Run(folder, method, int(seed), *map(float, figures)) for folder, method, seed, *figures in rows]


def add_row(table: Path, row: Iterable[object]) -> None:
    with table.open("a", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerow(row)


def as_coco(infos: Sequence[Mapping], classes: Sequence[str]) -> dict[str, Any]:
    images: list[dict] = []
    annotations: list[dict] = []
    for number, info in enumerate(infos):
        images.append({"id": number, "file_name": info["img_path"], "width": info["width"], "height": info["height"]})
        for one in info["instances"]:
            x1, y1, x2, y2 = one["bbox"]
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": one["ignore_flag"]}
            annotations.append({"id": len(annotations) + 1, "image_id": number, "category_id": one["bbox_label"]} | box)
    categories = [{"id": label, "name": name} for label, name in enumerate(classes)]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}


def write_splits(data: Path, options: Sequence[str], home: Path) -> None:
    """Write the train and test splits as COCO files, or refuse if the runs in `home` had others, or other options."""
    cfg = config_for_folder(data)
    files: dict[str, Any] = {"options": options}
    for split in ("train", "test"):
        files[split] = as_coco(read_dataset(next(leaf_datasets(cfg, split)))[1], config_classes(cfg, split))
    home.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path, text = home / f"{name}.json", json.dumps(content)
        if not path.exists():
            path.write_text(text)
        elif path.read_text() != text:
            raise GBDError(f"{path}: the runs here had other data or --cfg-options. Pass another --work-dir.")


def timed(arguments: Sequence[object], work: Path) -> float:
    """Run Python with these arguments, and give its CPU seconds."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GBD_CACHE": str(work / "cache")}
    before = os.times()
    with (log := work / "output.txt").open("a") as output:
        command = [sys.executable, *map(str, arguments)]
        if subprocess.run(command, env=environment, stdout=output, stderr=subprocess.STDOUT).returncode:
            raise GBDError(f"A run failed. Its output is in {log}.")
    after = os.times()
    shutil.rmtree(work / "cache", ignore_errors=True)
    return after.children_user + after.children_system - before.children_user - before.children_system


def run_ours(config: str | None, data: Path, arguments: Sequence[object], work: Path) -> tuple[float, list[dict]]:
    """The seconds of training, and each test picture's detections."""
    shared = ["--data", data, "--device", "cpu", "--work-dir", work / "run"]
    named = [config] if config else []
    seconds = timed(["-m", "mmdet_gbd", "train", *named, *shared, *arguments], work)
    weights = last_whole_checkpoint(work / "run") if config else work / "run" / BEST_MODEL
    timed(["-m", "mmdet_gbd", "test", *named, weights, *shared, "--out", work / "found.pkl"], work)
    samples = pickle.loads((work / "found.pkl").read_bytes())
    return seconds, [{"img_path": sample["img_path"], **sample["pred_instances"]} for sample in samples]


def run_detr(home: Path, seconds: float, seed: int, work: Path) -> tuple[float, list[dict]]:
    script, out = Path(__file__).with_name("finetune_detr.py"), work / "found.json"
    timed([script, home, out, "--seconds", seconds, "--seed", seed], work)
    result = json.loads(out.read_bytes())
    return result["seconds"], result["found"]


def score(split: Path, found: Sequence[Mapping]) -> tuple[float, float]:
    """AP and AP50, out of 100."""
    with redirect_stdout(io.StringIO()):
        truth = COCO(str(split))
        numbers = {image["file_name"]: image["id"] for image in truth.dataset["images"]}
        rows = [
            [numbers[one["img_path"]], x1, y1, x2 - x1, y2 - y1, confidence, label]
            for one in found
            for (x1, y1, x2, y2), confidence, label in zip(one["bboxes"], one["scores"], one["labels"], strict=True)
        ]
        if not rows:
            return 0.0, 0.0
        scorer = COCOeval(truth, truth.loadRes(np.array(rows, float)), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return round(100 * float(scorer.stats[0]), 1), round(100 * float(scorer.stats[1]), 1)


def measure(data: Path, method: str, seed: int, args: argparse.Namespace, done: Mapping[tuple, Run]) -> Run:
    home = args.work_dir / data.name
    work = home / f"{method}_seed_{seed}"
    shutil.rmtree(work, ignore_errors=True)  # A resumed run's time would be short by what the stopped one had done.
    work.mkdir()
    share, of = TIME_SHARES.get(method, (0, None))
    minutes = share and share * done[data.name, of, seed].core_minutes
    if method == "detr":
        seconds, found = run_detr(home, 60 * minutes, seed, work)
    else:
        config, mark = (RECIPE, "recipe:") if method == "recipe" else (None, "default:")
        own = [one.removeprefix(mark) for one in args.cfg_options if one.startswith(mark)]
        budget = ["--minutes", minutes] if minutes else []
        seconds, found = run_ours(config, data, [*budget, "--cfg-options", f"randomness.seed={seed}", *own], work)
    return Run(data.name, method, seed, round(seconds / 60, 2), *score(home / "test.json", found))


def grouped(runs: Sequence[Run]) -> dict[str, dict[str, list[Run]]]:
    """By folder and method."""
    groups: dict[str, dict[str, list[Run]]] = {}
    for run in sorted(runs, key=lambda run: list(METHODS).index(run.method)):
        groups.setdefault(run.folder, {}).setdefault(run.method, []).append(run)
    return groups


def summary(runs: Sequence[Run]) -> str:
    rows = [["folder", "method", "seeds", "core-minutes", "AP", "AP50"]]
    for folder, methods in grouped(runs).items():
        for method, seeds in methods.items():
            means = [f"{statistics.mean(column):.1f}" for column in zip(*(run[3:] for run in seeds), strict=True)]
            rows.append([folder, METHODS[method], str(len(seeds)), *means])
    return GithubFlavoredMarkdownTable(rows).table


def plot(runs: Sequence[Run], out: Path) -> None:
    folders = grouped(runs)
    figure = Figure(figsize=(max(6, 3.2 * len(folders)), 3.8), layout="constrained")
    points = {}
    for axes, (folder, methods) in zip(
        figure.subplots(1, len(folders), squeeze=False)[0], folders.items(), strict=True
    ):
        for method, seeds in methods.items():
            place = list(METHODS).index(method)
            minutes, scores = [run.core_minutes for run in seeds], [run.AP for run in seeds]
            (points[METHODS[method]],) = axes.plot(minutes, scores, f"C{place}{'osD^'[place]}", clip_on=False)
        axes.update_datalim([(0, 0)])
        axes.autoscale_view()
        axes.set(title=folder, xlabel="core-minutes", ylabel="AP on test", xlim=(0, None), ylim=(0, None))
        axes.grid(alpha=0.3)
    figure.legend(points.values(), points, loc="outside lower center", ncols=len(points), frameon=False)
    figure.savefig(out, dpi=100)


def benchmark(args: argparse.Namespace) -> str:
    folders = [folder.resolve() for folder in args.folders]
    if len({folder.name for folder in folders}) < len(folders):
        raise GBDError("Two of the folders have the same name, so their runs could not be told apart.")
    if wrong := [one for one in args.cfg_options if not one.startswith(("default:", "recipe:"))]:
        raise GBDError(f"--cfg-options {wrong[0]}: expected default:KEY=VALUE or recipe:KEY=VALUE.")
    methods = [method for method in METHODS if method in args.methods]
    for method, (_, of) in TIME_SHARES.items():
        if method in methods and of not in methods:
            raise GBDError(f"The time of {method} follows from that of {of}. Add {of} to --methods.")
    if "detr" in methods and not find_spec("transformers"):
        raise GBDError("DETR needs the package transformers. Install it, or leave detr out of --methods.")
    for folder in folders:
        write_splits(folder, args.cfg_options, args.work_dir / folder.name)
    if not (table := args.work_dir / "runs.csv").exists():
        add_row(table, Run._fields)
    for seed, folder, method in itertools.product(args.seeds, folders, methods):
        if (folder.name, method, seed) not in (done := {run[:3]: run for run in read_runs(table)}):
            print(f"{folder.name}: {METHODS[method]}, seed {seed}", file=sys.stderr)
            add_row(table, measure(folder, method, seed, args, done))
    text = summary(runs := read_runs(table))
    (args.work_dir / "table.md").write_text(f"{text}\n", encoding="utf-8")
    plot(runs, args.work_dir / "plot.png")
    return f"{text}\n\nEach run is in {table}, beside table.md and plot.png."


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="as for --data")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS), help="default: all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--cfg-options", nargs="+", action="extend", default=[], metavar="default|recipe:KEY=VALUE")
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/finetuning_benchmark"))
    try:
        print(benchmark(parser.parse_args(arguments)))
    except GBDError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
