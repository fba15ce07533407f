import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from mmdet.registry import DATASETS
from mmengine.dataset import Compose
from PIL import Image
from pycocotools import mask as rle

from mmdet_gbd import GBDError
from mmdet_gbd.apis.finetune import config_for_folder
from mmdet_gbd.datasets import check_config
from mmdet_gbd.datasets.masks import as_run_lengths, filled_box, is_outline, run_lengths_of, run_lengths_of_patch
from mmdet_gbd.datasets.tiles import tile_infos

BOX, TRIANGLE = [10, 5, 30, 25], [10, 5, 30, 5, 10, 25]
CORNER = np.zeros((48, 64), np.uint8, order="F")
CORNER[5:25, 10:16] = CORNER[5:9, 10:30] = 1
ENCODED = {"size": [48, 64], "counts": rle.encode(CORNER)["counts"].decode()}


def loaded(masks, *steps, info=None):
    instances = [{"bbox": BOX, "bbox_label": 0, "ignore_flag": 0} | ({"mask": one} if one else {}) for one in masks]
    results = (info or dict)({"instances": instances, "height": 48, "width": 64})
    shape = results["height"], results["width"]
    results |= {"img": np.zeros((*shape, 3), np.uint8), "img_shape": shape, "ori_shape": shape}
    return Compose([{"type": "LoadAnnotations"}, *steps, {"type": "LoadMaskAnnotations"}])(results)["gt_masks"].masks


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (None, False),
        (filled_box(BOX), False),
        ([[*filled_box(BOX)[0], 10, 5]], False),
        ([TRIANGLE], True),
        ([[*TRIANGLE, 10, 5]], True),
        ([[10, 5, 30, 6, 30, 25, 10, 25]], True),
        (ENCODED, True),
    ],
)
def test_a_box_written_as_a_polygon_is_no_outline(mask, expected):
    assert is_outline(mask) == expected


def test_masks_follow_resizing_and_flipping_and_a_bare_box_gets_none():
    steps = {"type": "Resize", "scale": (128, 96), "keep_ratio": True}, {"type": "RandomFlip", "prob": 1.0}
    runs, polygon, bare, corners = loaded([ENCODED, [TRIANGLE], None, filled_box(BOX)], *steps)
    np.testing.assert_array_equal(runs, CORNER.repeat(2, 0).repeat(2, 1)[:, ::-1])
    expected = rle.decode(as_run_lengths([[108, 10, 68, 10, 108, 50]], 96, 128))
    assert (polygon != expected).sum() <= 40 < expected.sum() / 10  # Pixels on the long side can fall either way.
    assert not bare.any() and not corners.any()


def test_a_tile_gets_its_part_of_a_mask():
    tiles = []

    def second_tile(info):
        tiles.extend(one for one in tile_infos([info], 32, (32, 32)) if one["tile"][:2] == (16, 0))
        return tiles[0]

    (mask,) = loaded([ENCODED], info=second_tile)
    np.testing.assert_array_equal(mask, CORNER[:32, 16:48])


@given(arrays(bool, (4, 3)), st.integers(0, 2), st.integers(0, 2), st.integers(0, 1))
def test_a_patch_is_encoded_as_the_whole_mask_would_be(patch, top, left, margin):
    whole = np.zeros((top + 4 + margin, left + 3 + margin), np.uint8, order="F")
    place = slice(top, top + 4), slice(left, left + 3)
    whole[place] = patch
    assert run_lengths_of_patch(place, patch, *whole.shape) == run_lengths_of(whole) == rle.encode(whole)


def coco_folder(files, root, segmentation):
    for split in ("train", "val"):
        path = files.coco_split(root / f"{split}.json", root / split, ["a"])
        content = json.loads(path.read_text())
        content["annotations"][0]["segmentation"] = segmentation
        path.write_text(json.dumps(content))
    return root


def yolo_folder(files, root):
    for split in ("train", "val"):
        files.picture(root / f"images/{split}/a.jpg")
        shares = np.divide(TRIANGLE, [64, 48] * 3)
        files.text(root / f"labels/{split}/a.txt", f"0 {' '.join(map(str, shares))}\n1 0.7 0.7 0.2 0.2\n")


def labelme_folder(files, root):
    shapes = [
        {"label": "dog", "shape_type": "polygon", "points": np.reshape(TRIANGLE, (3, 2)).tolist()},
        {"label": "cat", "shape_type": "rectangle", "points": [[32, 20], [60, 44]]},
    ]
    for split in ("train", "val"):
        files.picture(root / split / "a.jpg")
        files.text(root / split / "a.json", json.dumps({"shapes": shapes, "imagePath": "a.jpg"}))


@pytest.mark.parametrize("write", [lambda *where: coco_folder(*where, [TRIANGLE]), yolo_folder, labelme_folder])
def test_each_format_gives_its_masks_to_training(files, tmp_path, write):
    write(files, tmp_path)
    cfg = config_for_folder(tmp_path, masks=True)
    assert "val: 1 of 2 objects have only a box, and count for boxes but not for masks" in check_config(cfg).notes
    truth = DATASETS.build(cfg.train_dataloader.dataset)[0]["data_samples"].gt_instances
    assert (truth.masks.areas / truth.bboxes.areas.numpy()).tolist() == pytest.approx([0.5, 0], abs=0.01)


def voc_folder(files, root, mode):
    """The dog's colour comes second, and the cat has only VOC's band."""
    for split, stem in (("train", "a"), ("val", "b")):
        files.voc_split(root / "Annotations", root / "JPEGImages", [stem], root / f"ImageSets/Main/{split}.txt")
    picture = Image.fromarray(2 * CORNER)
    picture.paste(1, (0, 40, 4, 48))
    if mode != "L":
        picture.paste(3, tuple(files.BOXES[1]))
        picture.putpalette([0, 0, 0, 0, 128, 0, 128, 0, 0, 224, 224, 192])
    (root / "SegmentationObject").mkdir()
    picture.convert(mode).save(root / "SegmentationObject/a.png")
    return root


@pytest.mark.parametrize("mode", ["P", "RGB", "L"])
def test_a_voc_box_takes_the_colour_that_it_holds(files, tmp_path, mode):
    cfg = config_for_folder(voc_folder(files, tmp_path, mode), masks=True)
    dog, cat = DATASETS.build(cfg.train_dataloader.dataset).get_data_info(0)["instances"]
    assert (dog["mask"], cat.get("mask")) == (ENCODED, None)
    assert "val: 2 of 2 objects have only a box, and count for boxes but not for masks" in check_config(cfg).notes


def test_a_bad_voc_mask_stops_only_a_run_that_needs_it(files, tmp_path):
    mask = voc_folder(files, tmp_path, "P") / "SegmentationObject/a.png"
    Image.new("L", (32, 24)).save(mask)
    with pytest.raises(GBDError, match=r"a.png: it has 32x24 pixels, and .*a.xml gives 64x48"):
        config_for_folder(tmp_path, masks=True)
    mask.write_bytes(mask.read_bytes()[:45])
    with pytest.raises(GBDError, match=r"a.png: cannot be read"):
        config_for_folder(tmp_path, masks=True)
    assert len(DATASETS.build(config_for_folder(tmp_path).train_dataloader.dataset)) == 1


def test_run_lengths_may_be_written_as_text(files, tmp_path):
    root = coco_folder(files, tmp_path, {"size": ["48", "64"], "counts": ["485", "10", "2577"]})
    dataset = DATASETS.build(config_for_folder(root, masks=True).train_dataloader.dataset)
    assert rle.area(as_run_lengths(dataset.get_data_info(0)["instances"][0]["mask"], 48, 64)) == 10


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        ([], "its train split has only boxes. --masks needs polygons"),
        (filled_box(BOX), "its train split has only boxes"),
        (ENCODED | {"size": [64, 48]}, r"train.json: a mask in .*a.jpg has the size \[64, 48\]"),
        (ENCODED | {"counts": ENCODED["counts"][:12]}, "run lengths that do not add up"),
        (ENCODED | {"counts": ENCODED["counts"] * 2}, "run lengths that do not add up"),
        (ENCODED | {"counts": [5, 5]}, "run lengths that do not add up"),
        ([[0.1, 0.1, 0.4, 0.1, 0.1, 0.5]], "must be in pixels"),
        ([[10, 5, 30, None, 10, 25]], "a coordinate that is no number"),
        ([[10, 5, 1e9, 5, 10, 25]], "far outside the picture"),
    ],
)
def test_masks_that_cannot_be_learnt_stop_the_run(files, tmp_path, segmentation, message):
    with pytest.raises(GBDError, match=message):
        check_config(config_for_folder(coco_folder(files, tmp_path, segmentation), masks=True))
