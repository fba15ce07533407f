"""`make demo`: train Fast R-CNN with and without GBD on generated pictures, and compare them."""

import json
import subprocess
import sys
from pathlib import Path

from mmdet_gbd.datasets.demo import write_demo_data

ROOT = Path(__file__).resolve().parent.parent
OUT = Path("work_dirs/demo")  # Where the demo's configs look for their data.
MODELS = {"fast_rcnn": "Fast R-CNN", "fast_rcnn_gbd": "Fast R-CNN with GBD"}


def run_tool(name: str, log: Path, *arguments: str | Path) -> None:
    command = [f"tools/{name}.py", *map(str, arguments)]
    print("python", *command, flush=True)
    with log.open("w") as output:
        status = subprocess.run([sys.executable, *command], cwd=ROOT, stdout=output, stderr=output).returncode
    if status:
        sys.exit(f"{log.read_text()[-2000:]}\nThe command failed. Its whole output is in {log}.")


def train_and_test(name: str) -> dict[str, float]:
    config, work_dir = f"configs/demo/{name}.py", OUT / name
    folder = ROOT / work_dir
    folder.mkdir(exist_ok=True)
    run_tool("train", folder / "train.log", config, "--work-dir", work_dir)
    checkpoint = work_dir / Path((folder / "last_checkpoint").read_text()).name
    drawings = ("--show-dir", folder / "detections")
    run_tool("test", folder / "test.log", config, checkpoint, "--work-dir", work_dir, *drawings)
    return json.loads(max(folder.glob("2*/2*.json")).read_text())  # Each run's folder is named by its time.


def main() -> None:
    print(f"Generating synthetic pictures in {OUT / 'data'}: the same ears, on a rabbit or on a costume.", flush=True)
    write_demo_data(ROOT / OUT / "data")
    scores = {name: train_and_test(name) for name in MODELS}
    print(f"\n{'':22}AP50   drawings (truth left, detections right)")
    for name, title in MODELS.items():
        print(f"{title:22}{scores[name]['coco/bbox_mAP_50']:.3f}  {OUT / name / 'detections'}")


if __name__ == "__main__":
    main()
