import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmdet_gbd import GBDError
from mmdet_gbd.datasets import GBDLabelMeDataset, check_config
from mmdet_gbd.datasets.images import MAX_BOXES
from mmdet_gbd.datasets.records import forget_parsed

DOG = {"label": "dog", "points": [[10, 5], [30, 25]], "shape_type": "rectangle", "group_id": None}
TRIANGLE = {"label": "dog", "points": [[10, 5], [30, 5], [20, 25]]}


def labelme(shapes, **changes):
    return json.dumps(dict(shapes=shapes, imagePath="a.jpg", imageData=None, imageWidth=64, imageHeight=48) | changes)


@pytest.fixture(scope="module")
def load(files, tmp_path_factory):
    root = tmp_path_factory.mktemp("labelme")
    files.picture(root / "a.jpg")

    def build(text):
        files.text(root / "a.json", text)
        forget_parsed()
        return GBDLabelMeDataset(data_root=str(root), metainfo={"classes": files.CLASSES})

    return build


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + labelme([DOG]).replace(", ", ",\r\n\t"),
        labelme([DOG]).encode("utf-16"),
        labelme([DOG], imagePath="..\\old\\b.png", imageWidth=None, imageHeight="48"),
        labelme([DOG | {"label": " dog", "points": [["30", 25.0], [10, 5]]}]),
        labelme([DOG | {"points": [[10, 5], [30, 5], [30, 25], [10, 25]]}]),
        labelme([DOG | {"shape_type": "Circle ", "points": [[20, 15], [26, 23]]}]),
        labelme([DOG | {"shape_type": "mask", "points": [[10, 5], [29, 24]]}]),
        labelme([TRIANGLE, DOG | {"label": "__ignore__"}, DOG | {"label": "tail", "shape_type": "line"}]),
    ],
)
def test_reads_as_the_clean_file(load, text):
    info = load(text)[0]
    assert (info["width"], info["height"], [one["bbox"] for one in info["instances"]]) == (64, 48, [[10, 5, 30, 25]])


def test_a_groups_polygons_are_one_object(load):
    other = TRIANGLE | {"points": [[40, 30], [50, 30], [50, 40]]}
    shapes = [one | {"group_id": 0} for one in (TRIANGLE, other, other | {"label": "cat"}, DOG)] + [other]
    first, *rest = load(labelme(shapes))[0]["instances"]
    assert (first["bbox"], first["mask"]) == ([10, 5, 50, 40], [[10, 5, 30, 5, 20, 25], [40, 30, 50, 30, 50, 40]])
    assert [one["bbox_label"] for one in rest] == [1, 0, 0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (labelme([DOG])[:-9], "not valid JSON"),
        (labelme([DOG, {"label": "dog"}]), r"shapes\[1\]: it has no 'points'"),
        (labelme([DOG | {"shape_type": "ellipse"}]), "its shape_type is 'ellipse'"),
        (labelme([DOG | {"label": None}]), "its label is empty"),
        (labelme([DOG | {"points": [10, 5, 30, 25]}]), r"must be a list of \[x, y\]"),
        (labelme([DOG | {"points": [[10, "5,5"], [30, 25]]}]), "a coordinate is '5,5'"),
        (labelme([DOG] * (MAX_BOXES + 1)), "over the limit of 20,000"),
    ],
    ids=lambda value: value[:30],
)
def test_refuses(load, text, cause):
    with pytest.raises(GBDError, match=rf"a\.json: .*{cause}"):
        load(text)


POINTS = st.lists(st.tuples(st.floats(1, 63), st.floats(1, 47)), min_size=1, max_size=6)


@given(st.lists(st.tuples(st.integers(0, 1), POINTS), max_size=4))
def test_any_polygons_come_back_inside_their_boxes(load, objects):
    shapes = [{"label": ("dog", "cat")[label], "points": [(20, 20), (22, 22), *more]} for label, more in objects]
    for instance, shape, (label, _) in zip(load(labelme(shapes))[0]["instances"], shapes, objects, strict=True):
        xs, ys = zip(*shape["points"], strict=True)
        assert (instance["bbox"], instance["bbox_label"]) == ([min(xs), min(ys), max(xs), max(ys)], label)
        assert (instance["mask"][0][::2], instance["mask"][0][1::2]) == (list(xs), list(ys))


JSON = st.recursive(st.none() | st.floats() | st.text(max_size=3), lambda inner: st.lists(inner, max_size=3))


@given(st.dictionaries(st.sampled_from([*DOG, "difficult"]), JSON))
def test_any_shape_gives_boxes_or_one_line(load, changes):
    try:
        assert load(labelme([DOG, DOG | changes]))[0]["instances"][0]["bbox"] == [10, 5, 30, 25]
    except GBDError as error:
        assert "a.json: " in str(error) and "\n" not in str(error)


@pytest.mark.parametrize("pictures", ["{}", "{}/images", None])
def test_a_folder(files, stock, tmp_path, pictures):
    root = tmp_path / "data"
    for split, stem in (("train", "a"), ("train", "b"), ("val", "a")):
        path = files.picture((root / pictures.format(split) if pictures else tmp_path / split) / f"{stem}.jpg")
        inside = None if pictures else base64.b64encode(path.read_bytes()).decode()
        shapes = [TRIANGLE, DOG | {"label": "_background_"}, DOG | {"label": "nose", "shape_type": "point"}]
        files.text(root / split / f"{stem}.json", labelme(shapes, imagePath=path.name, imageData=inside))
    files.text(root / "train/settings.json", "{}")
    report = check_config(stock("cascade mask", root))
    assert report.classes == ("dog",) and [split.boxes for split in report.splits.values()] == [2, 1, 1]
    assert report.splits["train"].dropped == {"background and ignore regions": 2, "objects without a box": 2}
