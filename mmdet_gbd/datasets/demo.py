"""A generated data set after figure 1 of the paper: the same ears, on a rabbit or on a child's costume.

The ears, which are what the boxes hold, and the cap under them look the same in both classes. Only the face
further down differs.
"""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mmdet_gbd.files import atomic_write

CLASSES = ("rabbit ears", "costume ears")
_SIDE = 128


def _scene(random: np.random.Generator) -> tuple[Image.Image, list[int], int]:
    """A picture, the ears' box as x, y, width, height, and their label."""

    def near(*colour: int) -> tuple[int, ...]:
        return tuple(np.clip(colour + random.integers(-20, 21, 3), 0, 255))

    image = Image.new("RGB", (_SIDE, _SIDE), near(90, 150, 110))
    draw = ImageDraw.Draw(image)
    for left, top, width, height in random.integers((0, 0, 8, 8), (_SIDE, _SIDE, 40, 40), (5, 4)).tolist():
        draw.ellipse((left, top, left + width, top + height), fill=near(*random.integers(40, 200, 3)))
    size = int(random.integers(26, 40))
    x, y = int(random.integers(12, _SIDE - size - 12)), int(random.integers(2, int(_SIDE - 2.5 * size)))

    def oval(left: float, top: float, right: float, bottom: float, fill: tuple[int, ...]) -> None:
        draw.ellipse((x + left * size, y + top * size, x + right * size, y + bottom * size), fill=fill)

    fur, pink, hat = near(240, 240, 240), near(240, 170, 190), near(60, 50, 70)
    label = int(random.integers(2))
    oval(-0.25, 1.15, 1.25, 2.5, near(200, 200, 205) if label == 0 else near(225, 160, 100))
    draw.rounded_rectangle((x - 0.3 * size, y + size, x + 1.3 * size, y + 1.5 * size), 4, fill=hat)
    for eye in (0.15, 0.7):
        oval(eye, 1.62, eye + 0.15, 1.77, (20, 20, 20))
    if label == 0:
        oval(0.4, 1.85, 0.6, 2.0, pink)
    else:
        oval(0.25, 2.0, 0.75, 2.15, (170, 30, 40))
    for ear in (0, 0.48):
        oval(ear, 0, ear + 0.52, 1, fur)
        oval(ear + 0.19, 0.25, ear + 0.33, 0.8, pink)
    return image, [x, y, size, size], label


def write_demo_data(folder: Path, train: int = 400, val: int = 100) -> None:
    """Write `train/`, `val/`, `train.json` and `val.json` in COCO's format, the same every time."""
    for seed, (split, count) in enumerate({"train": train, "val": val}.items()):
        random = np.random.default_rng(seed)
        (folder / split).mkdir(parents=True, exist_ok=True)
        images, annotations = [], []
        for number in range(1, count + 1):
            image, box, label = _scene(random)
            image.save(folder / split / f"{number:04}.png")
            images.append({"id": number, "file_name": f"{number:04}.png", "width": _SIDE, "height": _SIDE})
            annotations.append({"id": number, "image_id": number, "category_id": label + 1, "bbox": box})
        categories = [{"id": label + 1, "name": name} for label, name in enumerate(CLASSES)]
        with atomic_write(folder / f"{split}.json") as scratch:
            scratch.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
