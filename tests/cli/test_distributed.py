"""Two real processes on the CPU, through the shipped scripts."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch.distributed.run import parse_args

from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.proposals import write_store
from tests.processes import run_mains

TOOLS = Path(__file__).parents[2] / "tools"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launch(script, *arguments, python=sys.executable):
    env = {**os.environ, "PYTHON": python, "PORT": str(free_port()), "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(
        [TOOLS / script, *map(str, arguments)], env=env, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout + result.stderr


def launch_warm(warm, script, *arguments, status=0):
    """Start the processes that the script asks PyTorch's launcher for, without the cost of their imports."""
    words = launch(script, *arguments, python="echo").split()
    asked = parse_args(words[2:])
    assert (words[:2], asked.module, asked.training_script) == (["-m", "torch.distributed.run"], True, "mmdet_gbd")
    shared = {"MASTER_ADDR": asked.master_addr, "MASTER_PORT": str(asked.master_port), "CUDA_VISIBLE_DEVICES": ""}
    shared["WORLD_SIZE"] = asked.nproc_per_node
    ranks = [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(int(asked.nproc_per_node))]
    statuses, outputs = zip(*run_mains(warm, "mmdet_gbd.cli", asked.training_script_args, ranks), strict=True)
    assert statuses == (status, status), [output[-3000:] for output in outputs]
    return "".join(outputs)


def metrics(output):
    return dict(re.findall(r"coco/(\w+): (\S+)", output))


def test_ranks_without_regions_or_positives_do_not_hang_and_the_metric_is_the_same(cli, demo_config, warm):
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
        "train_dataloader.batch_size=2",
        "train_dataloader.sampler.shuffle=False",
        "train_dataloader.dataset.filter_cfg=None",
        "model.backbone.frozen=True",
    ]
    only_head = demo_config.read_text() + "custom_hooks = [dict(type='TrainOnlyHook', modules=['roi_head.bbox_head'])]"
    demo_config.write_text(only_head)

    assert "[1][4/4]" in launch_warm(warm, "dist_train.sh", demo_config, 2, *options)
    checkpoint = "work_dirs/tiny/epoch_1.pth"
    alone = metrics(cli("test", demo_config, checkpoint, "--device", "cpu", *options)[1])
    assert float(alone["bbox_mAP_50"]) > 0
    assert metrics(launch_warm(warm, "dist_test.sh", demo_config, checkpoint, 2, *options)) == alone
    one, two = (json.loads(Path(f"work_dirs/tiny/report{name}.json").read_text()) for name in (".earlier-2", ""))
    assert two["analysis"]["pictures"] == 5
    assert two["analysis"]["overall"] == one["analysis"]["overall"]


def test_two_processes_share_an_odd_batch_check_the_data_once_and_learn_what_one_does(cli, demo_config):
    data = Path("work_dirs/demo/data")
    coco = json.loads((data / "train.json").read_text())
    # Every region is used and nothing is flipped, so that no random number matters.
    corners = {one["image_id"]: np.cumsum(np.reshape(one["bbox"], (2, 2)), 0).ravel() for one in coco["annotations"]}
    boxes = {data / "train" / one["file_name"]: [corners[one["id"]] + 2, [0, 90, 30, 120]] for one in coco["images"]}
    write_store("boxes.gbdp", boxes)
    demo_config.write_text(
        demo_config.read_text()
        + "proposals = dict(store='boxes.gbdp')\n"
        + "val_cfg = val_dataloader = val_evaluator = None\n"
        + "optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.1))\n"
        + "custom_imports = dict(imports=['counting'])\n"
    )
    Path("counting.py").write_text(
        "from mmdet_gbd.engine import preparation\n"
        "check = preparation.check_config\n"
        "preparation.check_config = lambda *arguments: print('checking the data') or check(*arguments)\n"
    )
    options = ["--auto-scale-lr", "--cfg-options", "train_dataloader.batch_size=3"]
    options += ["train_dataloader.dataset.pipeline.2.prob=0.0"]
    Path("two").mkdir()
    Path("two/epoch_1.pth").write_text("an earlier run's")
    assert launch("dist_train.sh", demo_config, 2, "--work-dir", "two", *options).count("checking the data") == 1
    assert [path.read_text() for path in Path("two").glob("earlier-*/*")] == ["an earlier run's"]
    demo_config.write_text(demo_config.read_text().replace("'counting'", ""))
    assert cli("train", demo_config, "--work-dir", "one", "--device", "cpu", *options)[0] == 0
    one, two = (read_checkpoint(f"{folder}/epoch_1.pth") for folder in ("one", "two"))
    assert one["meta"]["iter"] == two["meta"]["iter"] == 2
    torch.testing.assert_close(dict(two["state_dict"]), dict(one["state_dict"]), rtol=0, atol=1e-5)


def test_every_process_stops_with_the_checks_message(demo_config, warm):
    Path("work_dirs/demo/data/train.json").unlink()
    output = launch_warm(warm, "dist_train.sh", demo_config, 2, status=1)
    assert len(re.findall(r"^error: .*train.json: not found", output, re.MULTILINE)) == 2
    assert "GBDError" not in output
