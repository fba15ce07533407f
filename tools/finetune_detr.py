"""Fine-tune `facebook/detr-resnet-50` for a given CPU time, as the peer in `benchmark_finetuning.py`.

The settings are the defaults of its authors' training script (Carion et al., ECCV 2020), without its random crops. A
class that COCO has keeps its trained row, as ours do. It needs `transformers`, which mmdet-gbd does not.
"""

import argparse
import json
import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageOps
from pycocotools.coco import COCO
from transformers import AutoImageProcessor, DetrForObjectDetection, set_seed

MODEL = "facebook/detr-resnet-50"
RATE, BACKBONE_RATE, WEIGHT_DECAY, MAX_GRADIENT, BATCH = 1e-4, 1e-5, 1e-4, 0.1, 2
FULL_RATE = 2 / 3  # The share of the run after which the rates fall to a tenth
SHORT_SIDES, LONGEST_SIDE = range(480, 801, 32), 1333


def load_model(classes: Sequence[str]) -> Any:
    theirs = DetrForObjectDetection.from_pretrained(MODEL)
    model = DetrForObjectDetection.from_pretrained(
        MODEL, id2label=dict(enumerate(classes)), num_labels=len(classes), ignore_mismatched_sizes=True
    )
    known = {name: label for label, name in theirs.config.id2label.items()}
    rows = {label: known[name.lower()] for label, name in enumerate(classes) if name.lower() in known}
    if rows:
        rows[-1] = -1  # The background
        layers = model.class_labels_classifier, theirs.class_labels_classifier
        for fresh, trained in zip(*(layer.parameters() for layer in layers), strict=True):
            fresh.data[list(rows)] = trained.data[list(rows.values())]
    return model


def read_picture(image: dict) -> Image.Image:
    with Image.open(image["file_name"]) as picture:
        return ImageOps.exif_transpose(picture).convert("RGB")


def examples(split: COCO) -> Iterator[tuple[Image.Image, dict]]:
    """Without end, shuffled, and half of them mirrored."""
    while True:
        for image in random.sample(split.dataset["images"], len(split.imgs)):
            picture, objects = read_picture(image), split.imgToAnns[image["id"]]
            if random.random() < 0.5:
                picture, boxes = ImageOps.mirror(picture), [one["bbox"] for one in objects]
                mirrored = [[picture.width - x - width, y, width, height] for x, y, width, height in boxes]
                objects = [one | {"bbox": box} for one, box in zip(objects, mirrored, strict=True)]
            yield picture, {"image_id": image["id"], "annotations": objects}


def train(model: Any, processor: Any, split: COCO, seconds: float) -> int:
    """Take steps until this process has had `seconds` of CPU time, and give their number."""
    groups: dict[float, list] = {RATE: [], BACKBONE_RATE: []}
    for name, weight in model.named_parameters():
        groups[BACKBONE_RATE if "backbone" in name else RATE].append(weight)
    optimizer = torch.optim.AdamW([{"params": some} for some in groups.values()], weight_decay=WEIGHT_DECAY)
    source, steps = examples(split), 0
    model.train()
    while (spent := time.process_time() / seconds) < 1:
        for group, rate in zip(optimizer.param_groups, groups, strict=True):
            group["lr"] = rate if spent < FULL_RATE else rate / 10
        size = {"shortest_edge": random.choice(SHORT_SIDES), "longest_edge": LONGEST_SIDE}
        optimizer.zero_grad()
        for _ in range(BATCH):  # One at a time, so that none of its time goes on padding
            picture, labels = next(source)
            batch = processor(images=[picture], annotations=[labels], size=size, return_tensors="pt")
            (model(**batch).loss / BATCH).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT)
        optimizer.step()
        steps += 1
    return steps


@torch.no_grad()
def detect(model: Any, processor: Any, split: COCO) -> Iterator[dict]:
    model.eval()
    for image in split.dataset["images"]:
        outputs = model(**processor(images=[read_picture(image)], return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, 0.0, [(image["height"], image["width"])])
        yield {"img_path": image["file_name"], "bboxes": found["boxes"].tolist()} | {
            key: found[key].tolist() for key in ("scores", "labels")
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("splits", type=Path, help="the folder in which the benchmark wrote train.json and test.json")
    parser.add_argument("out", type=Path, help="a JSON file for the time, the steps and the detections on test")
    parser.add_argument("--seconds", type=float, required=True, help="of CPU time, from the start of the process")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    set_seed(args.seed)
    learnt, tested = (COCO(str(args.splits / f"{name}.json")) for name in ("train", "test"))
    model = load_model([one["name"] for one in learnt.dataset["categories"]])
    processor = AutoImageProcessor.from_pretrained(MODEL)
    result = {"steps": train(model, processor, learnt, args.seconds), "seconds": time.process_time()}
    args.out.write_text(json.dumps(result | {"found": list(detect(model, processor, tested))}))


if __name__ == "__main__":
    main()
