"""Time the data check on generated annotations shaped like those of COCO's train2017."""

import argparse
import io
import json
import random
import resource
import tempfile
import time
from pathlib import Path

from PIL import Image

from mmdet_gbd.datasets import check_config

IMAGES, BOXES, POLYGON_POINTS = 118_287, 860_001, 26


def write_dataset(root: Path, images: int, boxes: int) -> None:
    """Write piece by piece, so that the peak of memory is the check's."""
    rng, picture = random.Random(0), io.BytesIO()
    Image.new("L", (640, 480)).save(picture, "JPEG", optimize=True)
    polygons = [[round(rng.uniform(0, 480), 2) for _ in range(2 * POLYGON_POINTS)] for _ in range(100)]
    masks = [json.dumps([polygon], separators=(",", ":")) for polygon in polygons]
    with (root / "train.json").open("w") as file:
        file.write(f'{{"categories": {json.dumps([{"id": i, "name": str(i)} for i in range(80)])}, "images": [')
        for i in range(images):
            (root / f"{i}.jpg").write_bytes(picture.getvalue())
            file.write("," * bool(i) + json.dumps({"id": i, "file_name": f"{i}.jpg", "width": 640, "height": 480}))
        file.write('], "annotations": [')
        for i in range(boxes):
            bbox = [round(rng.uniform(2, 240), 2) for _ in range(4)]
            box = {"id": i, "image_id": rng.randrange(images), "category_id": i % 80, "bbox": bbox, "area": 99.5}
            file.write("," * bool(i) + f'{json.dumps(box)[:-1]}, "iscrowd": 0, "segmentation": {masks[i % 100]}}}')
        file.write("]}")


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="the size, as a share of COCO's")
    scale = parser.parse_args().scale
    with tempfile.TemporaryDirectory() as folder:
        write_dataset(Path(folder), round(IMAGES * scale), round(BOXES * scale))
        dataset = {"type": "GBDCocoDataset", "data_root": folder, "ann_file": "train.json", "data_prefix": {"img": ""}}
        dataset_config = dataset | {"metainfo": {"classes": [str(i) for i in range(80)]}}
        before, start = peak_mb(), time.process_time()
        train = check_config({"train_dataloader": {"dataset": dataset_config}}).splits["train"]
        print(
            f"{train.images} images, {train.boxes} boxes, {Path(folder, 'train.json').stat().st_size / 1e6:.0f} MB of "
            f"JSON: {time.process_time() - start:.1f} s of CPU, {peak_mb() - before:.0f} MB more memory at the peak"
        )


if __name__ == "__main__":
    main()
