"""Train and test configs with several seeds, and add each run's scores to a table. Finished runs are skipped."""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path

TOOLS = Path(__file__).parent
COLUMNS = ("config", "seed", "AP50", "AP75", "AP")


def finished(table: Path) -> set[tuple[str, int]]:
    with table.open(newline="") as file:
        return {(row["config"], int(row["seed"])) for row in csv.DictReader(file)}


def run(config: str, seed: int) -> list[str]:
    """One run's AP50, AP75 and AP over 0.5 to 0.95, in points."""
    folder = Path("work_dirs", Path(config).stem, f"seed_{seed}")
    options = ["--amp", "--work-dir", str(folder), "--cfg-options", f"randomness.seed={seed}"]
    # The configs' validation split is the test split, which is scored once, below.
    unwatched = ["val_cfg=None", "val_dataloader=None", "val_evaluator=None"]
    subprocess.run([sys.executable, TOOLS / "train.py", config, "--resume", *options, *unwatched], check=True)
    checkpoint = (folder / "last_checkpoint").read_text().strip()
    subprocess.run([sys.executable, TOOLS / "test.py", config, checkpoint, *options], check=True)
    scores = json.loads(max(folder.glob("*/*.json")).read_text())
    return [f"{100 * scores[f'pascal_voc/{name}']:.1f}" for name in ("AP50", "AP75", "mAP")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+", metavar="CONFIG")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--table", type=Path, default=Path("work_dirs/runs.csv"), help="default: %(default)s")
    args = parser.parse_args()
    if not args.table.exists():
        args.table.parent.mkdir(parents=True, exist_ok=True)
        args.table.write_text(",".join(COLUMNS) + "\n")
    for seed in args.seeds:
        for config in args.configs:
            if (Path(config).stem, seed) not in finished(args.table):
                row = [Path(config).stem, seed, *run(config, seed)]
                with args.table.open("a", newline="") as file:
                    csv.writer(file, lineterminator="\n").writerow(row)


if __name__ == "__main__":
    main()
