"""Time `--data` and the check on a generated folder with as many images and boxes as COCO 2017's train and val."""

import argparse
import json
import os
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.datasets import check_config
from mmdet_gbd.datasets.records import forget_parsed

IMAGES = {"train": 118_287, "val": 5_000}
BOXES_AN_IMAGE, POLYGON_POINTS, CLASSES = 7.27, 26, 80
SIDE = 96  # Small, so that the time is not that of decoding.

Objects = list[tuple[int, np.ndarray]]  # A class and a polygon's points, in pixels


def write_pictures(folder: Path, count: int, rng: np.random.Generator) -> Iterator[tuple[Path, Objects]]:
    folder.mkdir()
    for number in range(count):
        path = folder / f"{number}.jpg"
        Image.fromarray(rng.integers(0, 256, (8, 8), np.uint8)).resize((SIDE, SIDE)).save(path)
        shape = (rng.poisson(BOXES_AN_IMAGE), POLYGON_POINTS, 2)
        polygons = (rng.uniform(0, SIDE / 2, shape) + rng.uniform(0, SIDE / 2, (shape[0], 1, 2))).round(2)
        yield path, [(int(rng.integers(CLASSES)), polygon) for polygon in polygons]


def write_coco(folder: Path, pictures: Iterator[tuple[Path, Objects]]) -> None:
    """Write piece by piece, so that the peak of memory is the check's."""
    images: list[dict] = []
    with folder.with_suffix(".json").open("w") as file:
        file.write('{"annotations": [')
        comma = ""
        for number, (path, objects) in enumerate(pictures):
            images.append({"id": number, "file_name": path.name, "width": SIDE, "height": SIDE})
            for label, points in objects:
                bbox = [*points.min(0).tolist(), *np.ptp(points, axis=0).round(2).tolist()]
                entry = {"image_id": number, "category_id": label, "bbox": bbox, "area": 99.5, "iscrowd": 0}
                file.write(comma + json.dumps(entry | {"segmentation": [points.ravel().tolist()]}))
                comma = ","
        categories = [{"id": label, "name": str(label)} for label in range(CLASSES)]
        file.write(f'], "images": {json.dumps(images)}, "categories": {json.dumps(categories)}}}')


def write_yolo(folder: Path, pictures: Iterator[tuple[Path, Objects]]) -> None:
    for path, objects in pictures:
        rows = ([label, *(points / SIDE).round(6).ravel().tolist()] for label, points in objects)
        path.with_suffix(".txt").write_text("\n".join(" ".join(map(str, row)) for row in rows))


def write_labelme(folder: Path, pictures: Iterator[tuple[Path, Objects]]) -> None:
    for path, objects in pictures:
        shapes = [{"label": str(label), "points": points.tolist()} for label, points in objects]
        path.with_suffix(".json").write_text(json.dumps({"shapes": shapes, "imagePath": path.name}))


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    writers = {"coco": write_coco, "yolo": write_yolo, "labelme": write_labelme}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="the size, as a share of COCO's")
    parser.add_argument("--format", choices=writers, default="coco")
    args = parser.parse_args()
    config, rng = load_config("faster_rcnn_gbd_r18_voc07"), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as cache:
        os.environ["GBD_CACHE"] = cache
        for split, count in IMAGES.items():
            folder = Path(data, split)
            writers[args.format](folder, write_pictures(folder, round(count * args.scale), rng))
        before = peak_mb()
        for run in ("first", "second"):
            forget_parsed()
            start = time.process_time()
            train = check_config(load_config(config, data=data), ["train", "val"]).splits["train"]
            print(f"{run} run: {train.images} images, {train.boxes} boxes, {time.process_time() - start:.1f} s of CPU")
        print(f"{peak_mb() - before:.0f} MB more memory at the peak")


if __name__ == "__main__":
    main()
