"""Train and score configs with several seeds, and tabulate their differences. A stopped command goes on as it was."""

import argparse
import copy
import csv
import itertools
import json
import math
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mmengine.config import Config
from terminaltables import GithubFlavoredMarkdownTable

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config, parse_options
from mmdet_gbd.apis.runs import evaluate, train
from mmdet_gbd.datasets.configs import metrics_of, type_name
from mmdet_gbd.engine.resume import last_whole_checkpoint

# Each score's key under VOC's metric and under COCO's
SCORES = {"AP50": ("AP50", "bbox_mAP_50"), "AP75": ("AP75", "bbox_mAP_75"), "AP": ("mAP", "bbox_mAP")}
Runs = Mapping[str, Mapping[int, Mapping[str, float]]]  # by config, seed and score


def read_runs(table: Path) -> Runs:
    runs: dict[str, dict[int, dict[str, float]]] = {}
    with table.open(newline="") as file:
        for row in csv.DictReader(file):
            runs.setdefault(row["config"], {})[int(row["seed"])] = {name: float(row[name]) for name in SCORES}
    return runs


def class_means(report: Path, classes: Sequence[str]) -> list[float]:
    scored = {row["name"]: row for row in json.loads(report.read_bytes())["analysis"]["classes"] if row["objects"]}
    if absent := [name for name in classes if name not in scored]:
        raise GBDError(f"--classes {absent[0]}: the scored split has only {', '.join(scored)}.")
    return [statistics.mean(scored[name][score]["value"] for name in classes) for score in SCORES]


def run(cfg: Config, split: str, device: str | None, classes: Sequence[str] | None) -> list[float]:
    """Train without validation, and score the last checkpoint once."""
    unwatched = copy.deepcopy(cfg)
    unwatched.val_cfg = unwatched.val_dataloader = unwatched.val_evaluator = None
    train(unwatched, amp=True, resume="auto", device=device)
    cfg.test_dataloader, cfg.test_evaluator = cfg[f"{split}_dataloader"], cfg[f"{split}_evaluator"]
    for metric in metrics_of(cfg, "test"):
        if type_name(metric).endswith("VOCMetric"):
            metric.iou_thrs = [step / 20 for step in range(10, 20)]
    metrics = evaluate(cfg, str(last_whole_checkpoint(cfg.work_dir)), amp=True, device=device)
    if classes:
        return class_means(Path(cfg.work_dir, "report.json"), classes)
    scores = {key.rpartition("/")[2]: value for key, value in metrics.items()}
    # COCO's metric gives no figure for a model that detects nothing.
    return [scores.get(voc, scores.get(coco, 0)) for voc, coco in SCORES.values()]


def summary(runs: Runs) -> str:
    """Each config's mean ± standard deviation, and each difference between two means ± its standard error."""

    def scores(config: str, name: str) -> list[float]:
        return [one[name] for one in runs[config].values()]

    def mean(config: str, name: str) -> str:
        values = scores(config, name)
        return f"{statistics.mean(values):.1f}" + (f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else "")

    def difference(first: str, second: str, name: str) -> str:
        sides = scores(first, name), scores(second, name)
        text = f"{statistics.mean(sides[1]) - statistics.mean(sides[0]):+.1f}"
        if min(map(len, sides)) > 1:
            text += f" ± {math.sqrt(sum(statistics.variance(side) / len(side) for side in sides)):.1f}"
        return text

    means = [[config, len(seeds), *(mean(config, name) for name in SCORES)] for config, seeds in runs.items()]
    pairs = [[b, a, *(difference(a, b, name) for name in SCORES)] for a, b in itertools.combinations(runs, 2)]
    tables: list[list[Any]] = [[["config", "seeds", *SCORES], *means], [["config", "against", *SCORES], *pairs]]
    return "\n\n".join(GithubFlavoredMarkdownTable(rows).table for rows in tables if len(rows) > 1)


def hold_to_settings(folder: Path, settings: Mapping[str, object]) -> None:
    """Refuse to mix, in one folder, runs on other data or with other options."""
    note = folder / "run_evidence.json"
    if note.exists() and json.loads(note.read_bytes()) != settings:
        raise GBDError(f"{note}: the runs here had another --data or --cfg-options. Pass another --work-dir.")
    folder.mkdir(parents=True, exist_ok=True)
    note.write_text(json.dumps(settings))


def compare(args: argparse.Namespace) -> str:
    names = [Path(config).stem for config in args.configs]
    if len(set(names)) < len(names):
        raise GBDError("Two of the configs have the same file name, so their runs would share a folder.")
    options = parse_options(args.cfg_options)
    configs = {name: load_config(config, options, args.data) for name, config in zip(names, args.configs, strict=True)}
    data = args.data and args.data.resolve()
    folder = args.work_dir or Path("work_dirs", f"{data.name}_evidence" if data else "")
    hold_to_settings(folder, {"data": data and str(data), "options": args.cfg_options})
    scope = [*(["on_val"] if args.split == "val" else []), *(quote(name, safe="") for name in args.classes or ())]
    table = args.table or folder / f"{'_'.join(['runs', *scope])}.csv"
    if not table.exists():
        table.parent.mkdir(parents=True, exist_ok=True)
        table.write_text(",".join(["config", "seed", *SCORES]) + "\n")
    for seed, name in itertools.product(args.seeds, names):
        if seed not in read_runs(table).get(name, {}):
            cfg = copy.deepcopy(configs[name])
            cfg.merge_from_dict({"work_dir": str(folder / name / f"seed_{seed}"), "randomness.seed": seed})
            row = [name, seed, *(f"{100 * score:.1f}" for score in run(cfg, args.split, args.device, args.classes))]
            with table.open("a", newline="") as file:
                csv.writer(file, lineterminator="\n").writerow(row)
    runs = read_runs(table)
    return f"{summary({name: runs[name] for name in names})}\n\nEach run is in {table}."


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+", metavar="CONFIG")
    parser.add_argument("--data", type=Path, metavar="DIR", help="use this folder instead of the configs' data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--split", choices=["val", "test"], default="test", help="to score on (default: test)")
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="average only these, as the report scores them")
    parser.add_argument("--cfg-options", nargs="+", action="extend", default=[], metavar="KEY=VALUE")
    parser.add_argument("--device", help="default: a GPU if there is one")
    parser.add_argument("--work-dir", type=Path, help="default: work_dirs, or work_dirs/DIR_evidence with --data")
    parser.add_argument("--table", type=Path, help="default: runs.csv or runs_on_val.csv there, with any --classes")
    try:
        print(compare(parser.parse_args(arguments)))
    except GBDError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
