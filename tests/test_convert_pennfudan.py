import json
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools import mask as rle

from tools.convert_pennfudan import split, write_split


def test_the_split_depends_on_the_names_alone():
    pictures = [Path(f"{number:03}.png") for number in range(170)]
    parts = split(pictures)
    assert {name: len(some) for name, some in parts.items()} == {"train": 96, "val": 24, "test": 50}
    assert sorted(one for some in parts.values() for one in some) == pictures
    assert split(pictures[::-1]) == parts


def test_each_number_in_a_mask_is_one_person(tmp_path):
    owners = np.zeros((6, 8), np.uint8)
    owners[1:3, 2:7], owners[4, 0] = 1, 3
    for name in ("PNGImages/a.png", "PedMasks/a_mask.png"):
        (tmp_path / name).parent.mkdir()
        Image.fromarray(owners).save(tmp_path / name)
    write_split([tmp_path / "PNGImages/a.png"], tmp_path / "train")
    first, second = json.loads((tmp_path / "train/annotations.json").read_text())["annotations"]
    assert (first["bbox"], second["bbox"]) == ([2, 1, 5, 2], [0, 4, 1, 1])
    np.testing.assert_array_equal(rle.decode(first["segmentation"]), owners == 1)
