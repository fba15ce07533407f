"""Wrote the other files in this folder, except `config.py`. They stand for users' files, so never renew them.

It runs in a copy of this folder, with the code of release 0.2.0:

    git -C "$(git rev-parse --show-toplevel)" archive c831a22 | tar x -C OLD
    PYTHONPATH=OLD python make.py
"""

import json
import shutil
from pathlib import Path

import mmdet_gbd
from mmdet_gbd.apis.inference import Detector
from mmdet_gbd.cli import main
from mmdet_gbd.datasets.demo import write_demo_data

assert mmdet_gbd.__version__ == "0.2.0"
write_demo_data(Path("pictures"), train=2, val=0)
for command in (
    "propose config.py --out proposals.gbdp --cfg-options proposals.count=20",
    "train config.py --work-dir run --cfg-options proposals.store=proposals.gbdp",
    "svd run/epoch_10.pth --out svd.pth",
    "publish config.py run/epoch_10.pth --out published.safetensors",
):
    assert main(command.split()) == 0
Path("run/epoch_10.pth").replace("training.pth")
Path("pictures/val.json").unlink()
shutil.rmtree("run")

detections = {}
for name in ("training.pth", "svd.pth", "published.safetensors"):
    found = Detector("config.py", name, "cpu", options={"proposals.store": "proposals.gbdp"})(
        "pictures/train/0001.png", 0
    )
    detections[name] = {"names": found.names, "scores": found.scores.tolist(), "boxes": found.boxes.tolist()}
Path("detections.json").write_text(json.dumps(detections) + "\n")
