"""Turn the Penn-Fudan pedestrians into a COCO folder with masks, split at random but always in the same way.

The pictures and masks are those of Wang, Shi, Song and Shen, "Object Detection Combining Recognition and
Segmentation", ACCV 2007. Of the 170 pictures, 50 are held out as `test`, and a fifth of the rest as `val`.
"""

import argparse
import json
import random
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools import mask as rle

TEST_SHARE, VAL_SHARE = 50 / 170, 1 / 5


def split(pictures: Sequence[Path]) -> dict[str, list[Path]]:
    luck = random.Random(0)  # Unlike its `shuffle`, its `random` gives the same numbers in every version of Python.
    order = sorted(sorted(pictures), key=lambda _: luck.random())
    test = round(TEST_SHARE * len(order))
    val = test + round(VAL_SHARE * (len(order) - test))
    return {"train": sorted(order[val:]), "val": sorted(order[test:val]), "test": sorted(order[:test])}


def write_split(pictures: Sequence[Path], out: Path) -> None:
    out.mkdir(parents=True)
    images: list[dict] = []
    annotations: list[dict] = []
    for number, picture in enumerate(pictures, 1):
        shutil.copyfile(picture, out / picture.name)
        owners = np.asarray(Image.open(picture.parents[1] / "PedMasks" / f"{picture.stem}_mask.png"))
        images.append({"id": number, "file_name": picture.name, "height": len(owners), "width": owners.shape[1]})
        for owner in np.unique(owners[owners > 0]):
            mask = rle.encode(np.asfortranarray(owners == owner))
            shape = {"bbox": rle.toBbox(mask).tolist(), "segmentation": mask | {"counts": mask["counts"].decode()}}
            annotations.append({"id": len(annotations) + 1, "image_id": number, "category_id": 1, **shape})
    content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "person"}]}
    (out / "annotations.json").write_text(json.dumps(content))
    print(f"{out}: {len(images)} pictures, {len(annotations)} people")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder PennFudanPed")
    parser.add_argument("out", type=Path, help="a new folder")
    args = parser.parse_args()
    if not (pictures := list(args.source.glob("PNGImages/*.png"))) or not (args.source / "PedMasks").is_dir():
        parser.error(f"{args.source}: expected the folders PNGImages and PedMasks in it.")
    if args.out.exists():
        parser.error(f"{args.out}: it exists already. Name a new folder.")
    for name, some in split(pictures).items():
        write_split(some, args.out / name)


if __name__ == "__main__":
    main()
