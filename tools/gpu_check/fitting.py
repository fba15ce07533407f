"""The headline config under `--amp`, from random weights, learning one batch of generated pictures by heart."""

import json
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from PIL import Image, ImageDraw

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.apis.runs import evaluate, train
from mmdet_gbd.datasets import SPLITS

HEADLINE = "fast_rcnn_gbd_bninception_coco"
CARD_BYTES = 7e9  # What PyTorch may take of an 8 GB card, beside CUDA's context and a display.
_COLOURS = ("red", "blue", "yellow")


@dataclass(frozen=True)
class Fit:
    first_loss: float
    last_loss: float
    ap50: float
    step_seconds: float
    peak_bytes: int | None


def _write_pictures(folder: Path, count: int, size: tuple[int, int]) -> None:
    """Ovals, whose colour is their class, and `ovals.json`."""
    random, images = np.random.default_rng(0), []
    annotations: list[dict[str, Any]] = []
    for number in range(count):
        width, height = size if number % 2 else size[::-1]  # Mixed in a batch, they take the most memory.
        image = Image.new("RGB", (width, height), "grey")
        for place, label in enumerate(random.permutation(len(_COLOURS)).tolist()):
            shares = random.uniform((0, 0, 0.2, 0.2), (0.05, 0.55, 0.27, 0.4)) + (place / 3, 0, 0, 0)
            x, y, w, h = box = (shares * ((width, height) * 2)).round().tolist()
            ImageDraw.Draw(image).ellipse((x, y, x + w, y + h), fill=_COLOURS[label])
            annotations.append({"id": len(annotations) + 1, "image_id": number, "category_id": label, "bbox": box})
        image.save(folder / f"{number}.jpg")
        images.append({"id": number, "file_name": f"{number}.jpg", "width": width, "height": height})
    categories = [{"id": label, "name": name} for label, name in enumerate(_COLOURS)]
    (folder / "ovals.json").write_text(json.dumps(dict(images=images, annotations=annotations, categories=categories)))


def _config(folder: Path, steps: int) -> Config:
    """The headline config with every split set to the ovals, and one epoch of `steps`."""
    data: dict[str, Any] = {"data_root": str(folder), "ann_file": "ovals.json", "data_prefix": {"img": ""}}
    data["metainfo"] = {"classes": _COLOURS}
    options: dict[str, Any] = {f"{split}_dataloader.dataset": data for split in SPLITS}
    options |= {f"{split}_evaluator.ann_file": str(folder / "ovals.json") for split in ("val", "test")}
    options |= {
        "work_dir": str(folder / "run"),
        "model.backbone.init_cfg": None,
        "model.roi_head.bbox_head.num_classes": len(_COLOURS),
        "randomness.seed": 0,
        "train_cfg.max_epochs": 1,
        "param_scheduler.0.end": steps // 5 + 2,
        "default_hooks.logger.interval": steps // 4,
        "log_processor.window_size": steps // 4,
    }
    cfg = load_config(HEADLINE, options)
    head = cfg.model.roi_head.bbox_head
    head.recompute = head.recompute_if_small  # As on the card whose memory this run is held to
    cfg.train_dataloader.dataset = {"type": "RepeatDataset", "times": steps, "dataset": cfg.train_dataloader.dataset}
    return cfg


def fit(folder: Path, device: torch.device, steps: int, size: tuple[int, int], options: dict[str, Any]) -> Fit:
    """Train and score through `train` and `test`. On a GPU, PyTorch gets no more memory than an 8 GB card leaves it."""
    cfg = _config(folder, steps)
    cfg.merge_from_dict(options)
    _write_pictures(folder, cfg.train_dataloader.batch_size, size)
    if device.type == "cuda":
        share = CARD_BYTES / torch.cuda.get_device_properties(device).total_memory
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(min(share, 1.0))
    try:
        log = Path(train(cfg, amp=True, device=str(device)).log_dir, "vis_data", "scalars.json")
        scores = evaluate(cfg, str(folder / "run/epoch_1.pth"), amp=True, device=str(device))
    finally:
        if device.type == "cuda":
            torch.cuda.set_per_process_memory_fraction(1.0)
    lines = [line for line in map(json.loads, log.read_text().splitlines()) if "loss" in line]
    peak = max(line["memory"] for line in lines) << 20 if device.type == "cuda" else None
    step_seconds = statistics.median(line["time"] for line in lines)
    return Fit(lines[0]["loss"], lines[-1]["loss"], scores["coco/bbox_mAP_50"], step_seconds, peak)
