from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmdet_gbd import GBDError
from mmdet_gbd.datasets import SPLITS, GBDYOLODataset, check_config, config_classes
from mmdet_gbd.datasets.check import read_dataset
from mmdet_gbd.datasets.configs import leaf_datasets
from mmdet_gbd.datasets.images import MAX_BOXES
from mmdet_gbd.datasets.records import forget_parsed
from mmdet_gbd.datasets.yolo_layout import _LABELIMG_PRESETS

DOG, CAT = "0 0.3125 0.3125 0.3125 0.416667", "1 0.71875 0.666667 0.4375 0.5"
LABELS = f"{DOG}\n{CAT}\n"
CLEAN = [([10, 5, 30, 25], 0), ([32, 20, 60, 44], 1)]
NAMES = "names: [dog, cat]\n"


def read(root, classes=("dog", "cat"), names_file="data.yaml"):
    forget_parsed()
    return GBDYOLODataset(data_root=str(root), images="images", names_file=names_file, metainfo={"classes": classes})


@pytest.fixture
def load(files, tmp_path):
    def build(labels=LABELS, settings=NAMES, **options):
        files.picture(tmp_path / "images/a.jpg")
        files.text(tmp_path / "labels/a.txt", labels)
        files.text(tmp_path / "data.yaml", settings)
        return [(one["bbox"], one["bbox_label"]) for one in read(tmp_path, **options)[0]["instances"]]

    return build


@pytest.mark.parametrize(
    "labels",
    [
        "\ufeff" + LABELS.replace("\n", "\r\n"),
        LABELS.replace("\n", " \r\r").replace(" ", "\t"),
        LABELS.replace(" ", ","),
        LABELS.replace(" ", ", "),
        LABELS.replace(".", ","),
        LABELS.replace(".", ",").replace(" ", ";"),
        f"# by hand\n\n  {DOG} 0.93\n1.0 7.1875e-1 .666667 0.4375 0.5",
        f"0 0.15625 0.104167 0.46875 0.104167 0.3 0.520833\n{CAT}",
    ],
)
def test_reads_labels_as_the_clean_file(load, labels):
    assert load(labels) == CLEAN


@pytest.mark.parametrize(
    "settings",
    [
        "\ufeffnc: 2\r\nnames:\r\n\t1: cat # purrs\r\n\r\n\t0:\t'dog '\r\n",
        "names:\xa0\n- dog\n- cat\nroboflow:\n  version: 1\n",
        NAMES + "download: !!python/object/apply:os.mkdir [ran]\n",
        NAMES + "download: |\n  import os\n  os.mkdir('ran')\n",
    ],
)
def test_reads_settings_as_the_clean_file_and_runs_nothing(load, tmp_path, monkeypatch, settings):
    monkeypatch.chdir(tmp_path)
    assert load(settings=settings) == CLEAN and not (tmp_path / "ran").exists()


def test_names_stay_text(load):
    assert load(settings="names: [no, 007]", classes=("no", "007")) == CLEAN


def test_keypoints_are_no_polygon(load):
    assert load(LABELS.replace("\n", " 0.1 0.1 0.9 0.9\n"), NAMES + "kpt_shape: [2, 2]") == CLEAN


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (dict(labels=f"{DOG}\n\n2 0.5 0.5 0.1 0.1"), r"a\.txt: line 3: the class 2 is not among the 2 that .*yaml"),
        (dict(labels="0 20 15 20 20"), r"a\.txt: line 1: a coordinate is 20, but YOLO's run from 0 to 1"),
        (dict(labels="0 0.5 0.5 0.1"), "line 1: expected a class and"),
        (dict(labels="dog 0.5 0.5 0.1 0.1"), "line 1: the class is 'dog'"),
        (dict(labels="0.5 0.5 0.1 0.1 1"), "line 1: the class is 0.5"),
        (dict(labels="0 nan 0.5 0.1 0.1"), "line 1: a coordinate is 'nan'"),
        (dict(labels=LABELS.encode("utf-16")), r"a\.txt: it must be saved as UTF-8"),
        (dict(labels=f"{DOG}\n" * (MAX_BOXES + 1)), "over the limit of 20,000"),
        (dict(settings="nc: 2\nnames: [dog cat]"), r"data\.yaml: nc is 2, but `names` has 1"),
        (dict(settings="names: [dog, cat"), r"data\.yaml: not valid YAML \(line 1"),
        (dict(settings="names: {dog: 0}"), r"data\.yaml: `names` must be a list"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else value,
)
def test_refuses(load, changes, cause):
    with pytest.raises(GBDError, match=cause):
        load(**changes)


def span(side):
    return st.lists(st.integers(0, side), min_size=2, max_size=2, unique=True).map(sorted)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, files):
    root = tmp_path_factory.mktemp("yolo")
    files.picture(root / "images/a.png", size=(1333, 77))
    files.text(root / "data.yaml", NAMES)
    return root


@given(
    objects=st.lists(st.tuples(st.integers(0, 1), span(1333), span(77), st.booleans()), max_size=5),
    gap=st.sampled_from([" ", "\t", "  ", ","]),
    ending=st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
)
def test_any_boxes_and_polygons_come_back(files, folder, objects, gap, ending):
    lines, expected = [], []
    for label, (x1, x2), (y1, y2), as_polygon in objects:
        values = [x1, y1, x2, y1, x2, y2] if as_polygon else [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]
        shares = (np.reshape(values, (-1, 2)) / (1333, 77)).ravel()
        lines.append(gap.join([str(label), *(f"{share:.6f}" for share in shares)]))
        box = {"bbox": [x1, y1, x2, y2], "bbox_label": label, "ignore_flag": 0}
        expected.append(box | {"mask": [values]} if as_polygon else box)
    files.text(folder / "labels/a.txt", ending.join(lines))
    assert read(folder)[0]["instances"] == expected


@given(labels=st.text("01.5-e, \n;#x", max_size=30), settings=st.text("names:[]{}-&*!01 \n\t'", max_size=12))
def test_any_text_gives_boxes_or_one_line(files, folder, labels, settings):
    files.text(folder / "labels/a.txt", f"{DOG}\n0 {labels}")
    files.text(folder / "other.yaml", NAMES + settings)
    try:
        assert read(folder, names_file="other.yaml")[0]["instances"][0]["bbox_label"] == 0
    except GBDError as error:
        assert str(error).startswith(str(folder)) and "\n" not in str(error)


def stems(cfg, split):
    (dataset,) = leaf_datasets(cfg, split)
    return "".join(sorted(Path(info["img_path"]).stem[-1] for info in read_dataset(dataset)[1]))


LISTS = {"train.txt": "/content/data/obj/a.jpg\r\n/content/data/obj/b.jpg", "valid.txt": "data\\obj\\c.jpg\n\n"}
# Each gives a picture's path and its label file's, less the suffix, and the other files.
LAYOUTS = {
    "Ultralytics": (
        "images/{split}/{stem}",
        "labels/{split}/{stem}",
        {"pets.yaml": NAMES + "path: ../datasets/pets\ntrain: images/train\nval: images/val\ntest:"},
    ),
    "Roboflow": (
        "{split}/images/{split}_{stem}",
        "{split}/labels/{split}_{stem}",
        {"data.yaml": NAMES + "train: C:\\old\\train\\images\nval: ../valid/images\ntest: ../test/images"},
    ),
    "val repeats train": (
        "{split}/images/{stem}",
        "{split}/labels/{stem}",
        {"data.yaml": NAMES + "train: train/images\nval: train/images"},
    ),
    "folders that only data.yaml tells apart": (
        "{stem}/images/{stem}",
        "{stem}/labels/{stem}",
        {"data.yaml": NAMES + "train: [/old/a/images, /old/b]\nval: c/images"},
    ),
    "Roboflow as Darknet": (
        "{split}/{stem}",
        "{split}/{stem}",
        {"train/_darknet.labels": "dog\ncat", "val/_darknet.labels": "dog\ncat"},
    ),
    "Darknet": (
        "obj/{stem}",
        "obj/{stem}",
        LISTS | {"cfg/pets.names": "dog\ncat", "obj.data": 'names = "x/cfg/pets.names"'},
    ),
    "lists alone": (
        "images/{stem}",
        "labels/{stem}",
        {"classes.txt": "\ufeffdog\r\n\r\ncat \r\n", "train.txt": "a\nb", "val.txt": "c"},
    ),
    "Label Studio": (
        "{split}/images/é {stem}",
        "{split}/labels/0123abcd-%C3%A9%20{stem}",
        {"classes.txt": "dog\ncat\n", "notes.json": '{"categories": []}'},
    ),
    "one folder of labels": ("images/{split}/{stem}", "labels/{stem}", {"classes.txt": "dog\ncat"}),
    "paired folders": ("{split}_images/{stem}", "{split}_labels/{stem}.jpg", {"obj.names": "dog\ncat", "old.xml": ""}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_finds_the_splits(files, stock, tmp_path, layout):
    picture, labels, others = LAYOUTS[layout]
    for split, stem in (("train", "a"), ("train", "b"), ("val", "c")):
        files.picture(tmp_path / f"{picture.format(split=split, stem=stem)}.jpg")
        files.text(tmp_path / f"{labels.format(split=split, stem=stem)}.txt", LABELS + DOG)
    for name, text in others.items():
        files.text(tmp_path / name, text)
    cfg = stock("coco", tmp_path)
    assert [stems(cfg, split) for split in SPLITS] == ["ab", "c", "c"]
    assert check_config(cfg).splits["train"].class_boxes == {"dog": 4, "cat": 2}


@pytest.fixture
def pets(files, tmp_path):
    for split, stem in (("train", "001"), ("train", "002"), ("val", "001")):
        files.picture(tmp_path / split / f"{split}_{stem}.jpg")
        files.text(tmp_path / split / f"{split}_{stem}.txt", f"{DOG}\n{LABELS}")
    return tmp_path


def test_a_picture_without_labels_is_a_background_and_labels_without_a_picture_are_named(files, stock, pets):
    files.picture(pets / "val/empty.jpg")
    files.text(pets / "val/lost.txt", LABELS)
    files.text(pets / "val/README.txt", "2024 photos")
    report = check_config(stock("coco", pets))
    assert report.classes == ("0", "1")
    assert (report.splits["val"].images, report.splits["val"].dropped) == (2, {"unreadable pictures": 1})
    assert "val/lost.*: cannot read the picture: No such file" in report.notes[0]


@pytest.mark.parametrize(
    ("pictures", "labels"), [("cam{}_images", "cam{}_labels"), ("labelled {}", "labelled {}"), ("{}", "labels/{}")]
)
def test_pictures_of_one_name_keep_their_own_labels(files, tmp_path, pictures, labels):
    for label, line in enumerate((DOG, CAT)):
        files.picture(tmp_path / pictures.format(label) / "frame.jpg")
        files.text(tmp_path / labels.format(label) / "frame.txt", line)
    files.picture(tmp_path / "drawings/sheet.jpg")
    dataset = GBDYOLODataset(data_root=str(tmp_path), metainfo={"classes": ("0", "1")})
    assert [[one["bbox_label"] for one in dataset[i]["instances"]] for i in range(len(dataset))] == [[0], [1]]


@pytest.mark.parametrize(("name", "text"), [("pets.yaml", NAMES), ("val/val_001.txt", LABELS)])
def test_a_file_in_utf16_is_named_rather_than_passed_over(files, stock, pets, name, text):
    files.text(pets / name, text.encode("utf-16"))
    with pytest.raises(GBDError, match=f"{name}: it must be saved as UTF-8"):
        stock("coco", pets)


def test_each_folders_own_class_list_counts(files, stock, pets):
    files.text(pets / "train/classes.txt", "dog\ncat")
    files.text(pets / "val/classes.txt", "cat\ndog")
    assert check_config(stock("coco", pets)).splits["val"].class_boxes == {"cat": 2, "dog": 1}


def test_labelimgs_presets_are_no_classes(files, stock, pets):
    files.text(pets / "classes.txt", "\n".join([*_LABELIMG_PRESETS, "gear", "nut"]))
    files.text(pets / "train/train_001.txt", f"15{DOG[1:]}")
    assert config_classes(stock("coco", pets), "test") == ("dog", "gear", "nut", "person")


def test_two_descriptions_that_differ(files, stock, pets):
    files.text(pets / "one.yaml", NAMES)
    files.text(pets / "two.yaml", "names: [cat, dog]")
    with pytest.raises(GBDError, match=r"both one\.yaml and two\.yaml describe"):
        stock("coco", pets)
