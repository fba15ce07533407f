import json

import pytest
from mmdet.datasets import CocoDataset

from mmdet_gbd import GBDError
from mmdet_gbd.datasets import GBDCocoDataset


@pytest.fixture
def load(files, tmp_path):
    def build(content, image="a.jpg"):
        files.picture(tmp_path / image)
        files.text(tmp_path / "a.json", content if isinstance(content, bytes) else json.dumps(content))
        metainfo = {"classes": files.CLASSES}
        dataset = GBDCocoDataset(data_root=str(tmp_path), ann_file="a.json", data_prefix={"img": ""}, metainfo=metainfo)
        info = dataset.get_data_info(0)
        assert (tmp_path / image).samefile(info["img_path"])
        boxes = [(one["bbox"], one["bbox_label"], one["ignore_flag"]) for one in info["instances"]]
        return info["width"], info["height"], boxes

    return build


CLEAN = (64, 48, [([10, 5, 30, 25], 0, 0), ([32, 20, 60, 44], 1, 0)])


def changed(content, **sections):
    """Change the first entry of each section; `...` removes a key."""
    for section, changes in sections.items():
        content[section][0] = {key: value for key, value in (content[section][0] | changes).items() if value is not ...}
    return content


@pytest.mark.parametrize(
    "changes",
    [
        dict(categories={"id": 0}, annotations={"category_id": 0, "id": 0}),
        dict(categories={"id": 90, "name": " dog "}, annotations={"category_id": "90"}),
        dict(images={"id": "1"}, annotations={"image_id": 1.0}),
        dict(images={"width": 64.0, "height": "48"}),
        dict(images={"width": ..., "height": None}),
        dict(images={"file_name": "C:\\Users\\me\\A.JPG"}),
        dict(images={"file_name": "/on/another/machine/a.jpg"}),
        dict(annotations={"area": ..., "iscrowd": ..., "id": ...}),
        dict(annotations={"area": 0, "iscrowd": "0", "id": 2, "segmentation": [[]]}),
        dict(annotations={"iscrowd": False, "bbox": ["10", 5.0, 20.0, "20.0"]}),
        dict(annotations={"bbox": [30, 25, -20, -20]}),
        dict(annotations={"bbox": [], "segmentation": [10, 5, 30, 5, 30, 25]}),
        dict(annotations={"bbox": ..., "segmentation": {"size": [48, 64], "counts": [485, 1, 930, 1, 1655]}}),
    ],
    ids=str,
)
def test_reads_as_the_clean_file(files, load, changes):
    assert load(changed(files.coco(), **changes)) == CLEAN


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_marks_accents_and_order(files, load, encoding):
    content = files.coco(["\u00e9t\u00e9 1.png"])
    content["categories"].reverse()
    assert load(json.dumps(content, ensure_ascii=False).encode(encoding), "e\u0301te\u0301 1.png") == CLEAN


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (dict(categories={"name": "fox"}), "the class 'fox' is not among"),
        (dict(categories={"id": 2}), "the id 2 stands for both 'dog' and 'cat'"),
        (dict(images={"id": 2}), "a.jpg already has the id 2"),
        (dict(images={"file_name": ...}), r"images\[0\]: it has no 'file_name'"),
        (dict(annotations={"image_id": 9}), r"annotations\[0\]: its image_id 9 is not in"),
        (dict(annotations={"category_id": 0}), "its category_id 0 is not in"),
        (dict(annotations={"bbox": [1, 2, 3]}), r"must be \[x, y, width, height\]"),
        (dict(annotations={"bbox": [1, 2, 3, None]}), "bbox is None"),
        (dict(annotations={"segmentation": 5}), "malformed"),
    ],
)
def test_refuses(files, load, changes, cause):
    with pytest.raises(GBDError, match=rf"a\.json: .*{cause}"):
        load(changed(files.coco(["a.jpg", "b.jpg"]), **changes))


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "not valid JSON"), (b'{"images": [', "not valid"), (b"[]", "not COCO")]
)
def test_refuses_other_files(load, content, cause):
    with pytest.raises(GBDError, match=rf"a\.json: {cause}"):
        load(content)


@pytest.mark.parametrize(
    ("bbox", "cause"), [([32, 20, 60, 44], r"look like \[x1, y1, x2, y2\]"), ([0.5, 0.5, 0.2, 0.3], "no usable image")]
)
def test_refuses_other_box_conventions(files, load, bbox, cause):
    content = files.coco(["a.jpg", "b.jpg"])
    for annotation in content["annotations"]:
        annotation["bbox"] = bbox
    with pytest.raises(GBDError, match=cause):
        load(content)


@pytest.mark.parametrize(
    ("painted", "others", "flags"),
    [({}, 1, [0, 0]), ({}, 0, [1, 0]), ({"attributes": {"occluded": False}}, 0, [0, 0])],
    ids=["nothing but masks", "a crowd among objects", "CVAT's brush among boxes"],
)
def test_iscrowd_on_painted_masks(files, load, painted, others, flags):
    mask = {"size": [48, 64], "counts": [485, 1, 930, 1, 1655]}
    content = changed(files.coco(), annotations={"iscrowd": 1, "segmentation": mask} | painted)
    content["annotations"][1]["iscrowd"] = others
    assert [flag for _, _, flag in load(content)[2]] == flags


def test_agrees_with_mmdetection_on_clean_files(real_data):
    arguments = dict(
        data_root=str(real_data / "coco"),
        ann_file="annotations/instances_train2017.json",
        data_prefix={"img": "train2017/", "seg": "maps/"},
        filter_cfg={"filter_empty_gt": True, "min_size": 32},
    )
    ours, theirs = GBDCocoDataset(**arguments), CocoDataset(**arguments)
    assert len(ours) == len(theirs) == 23
    for index in range(23):
        assert ours.get_data_info(index) == theirs.get_data_info(index) | {"ann_path": theirs.ann_file}
