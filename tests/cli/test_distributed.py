"""Two real processes on the CPU, through the shipped scripts."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np

from mmdet_gbd.proposals import write_store

TOOLS = Path(__file__).parents[2] / "tools"


def launch(script, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    env = {**os.environ, "PYTHON": sys.executable, "PORT": str(port), "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(
        [TOOLS / script, *map(str, arguments)], env=env, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def metrics(output):
    return dict(re.findall(r"coco/(\w+): (\S+)", output))


def test_ranks_without_regions_or_positives_do_not_hang_and_the_metric_is_the_same(cli, demo_config):
    data, proposals = Path("work_dirs/demo/data"), {}
    for split in ("train", "val"):
        coco = json.loads((data / f"{split}.json").read_text())
        for image, annotation in zip(coco["images"], coco["annotations"], strict=True):
            x, y, w, h = annotation["bbox"]
            boxes = np.array([[x, y, x + w, y + h], [x + 2, y, x + w + 3, y + h], [0, 90, 30, 120]], np.float32)
            proposals[data / split / image["file_name"]] = boxes[:0] if image["id"] == 2 else boxes
        if split == "train":  # The second rank gets image 2, with no regions, and image 4, with no positives.
            coco["annotations"] = [one for one in coco["annotations"] if one["image_id"] not in (2, 4)]
            (data / "train.json").write_text(json.dumps(coco))
    write_store("boxes.gbdp", proposals)
    options = [
        "--cfg-options",
        "proposals.store=boxes.gbdp",
        "train_dataloader.batch_size=1",
        "train_dataloader.sampler.shuffle=False",
        "train_dataloader.dataset.filter_cfg=None",
        "model.backbone.frozen=True",
    ]
    only_head = demo_config.read_text() + "custom_hooks = [dict(type='TrainOnlyHook', modules=['roi_head.bbox_head'])]"
    demo_config.write_text(only_head)

    assert "[1][4/4]" in launch("dist_train.sh", demo_config, 2, *options)
    checkpoint = "work_dirs/tiny/epoch_1.pth"
    alone = metrics(cli("test", demo_config, checkpoint, *options)[1])
    assert float(alone["bbox_mAP_50"]) > 0
    assert metrics(launch("dist_test.sh", demo_config, checkpoint, 2, *options)) == alone
