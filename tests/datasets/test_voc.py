import pytest
from mmdet.datasets import VOCDataset

from mmdet_gbd import GBDError
from mmdet_gbd.datasets import GBDVOCDataset
from mmdet_gbd.datasets.images import MAX_BOXES

CLEAN = [
    {"bbox": [10, 5, 30, 25], "bbox_label": 0, "ignore_flag": 0},
    {"bbox": [32, 20, 60, 44], "bbox_label": 1, "ignore_flag": 0},
]


@pytest.fixture
def load(files, tmp_path):
    def build(xml, image="a.jpg", stem="a", listed="a\n", classes=files.CLASSES, **options):
        files.picture(tmp_path / "JPEGImages" / image)
        files.text(tmp_path / "Annotations" / f"{stem}.xml", xml)
        files.text(tmp_path / "train.txt", listed)
        return GBDVOCDataset(data_root=str(tmp_path), ann_file="train.txt", metainfo={"classes": classes}, **options)

    return build


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<annotation>", "\ufeff<annotation>"),
        ("<annotation>", '\r\n<?xml version="1.0"?>\r\n<annotation verified="yes">'),
        (">64<", ">64.0<"),
        (">64<", ">0<"),
        (">64<", "><"),
        ("size>", "unknown>"),
        (">11<", "> 1.1e1\n<"),
        ("<difficult>0</difficult>", "<difficult/>"),
        ("<difficult>0</difficult>", ""),
        ("<difficult>0", "<difficult>Unspecified"),
        (">dog<", ">\n dog\u00a0<"),
        ("a.jpg", "C:\\old\\name.png"),
        ("<xmin>11</xmin><ymin>6</ymin><xmax>31</xmax>", "<xmin>31</xmin><ymin>6</ymin><xmax>11</xmax>"),
        ("<bndbox>", "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part><bndbox>"),
    ],
)
def test_reads_as_the_clean_file(files, load, old, new):
    assert old in files.xml()
    info = load(files.xml().replace(old, new)).get_data_info(0)
    assert (info["width"], info["height"], info["instances"]) == (64, 48, CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-1"])
def test_accents_match_however_they_are_encoded(files, load, encoding):
    xml = f'<?xml version="1.0" encoding="{encoding}"?>' + files.xml(names=("caf\u00e9 & th\u00e9", "cat"))
    dataset = load(xml.encode(encoding), classes=("cafe\u0301 & the\u0301", "cat"))
    assert dataset.get_data_info(0)["instances"] == CLEAN


@pytest.mark.parametrize(
    ("listed", "stem", "image"),
    [
        ("\ufeffa\r\n\r\n a \r\n", "a", "a.jpg"),
        ("a 17", "a", "a.PNG"),
        ("D:\\photos\\a.jpg", "a", "a.jpeg"),
        ("\u00e9t\u00e9 2", "e\u0301te\u0301 2", "\u00c9t\u00e9 2.JPG"),
        ("day 1/v1.2", "day 1/v1.2", "day 1/v1.2.png"),
    ],
)
def test_finds_the_picture(files, load, tmp_path, listed, stem, image):
    dataset = load(files.xml("stale.jpg"), image, stem, listed)
    assert len(dataset) == 1
    assert (tmp_path / "JPEGImages" / image).samefile(dataset.get_data_info(0)["img_path"])


def test_keeps_fractions_and_difficult_objects(files, load):
    xml = files.xml().replace(">11<", ">11.5<").replace("<difficult>0", "<difficult>True", 1)
    assert load(xml).get_data_info(0)["instances"][0] == {"bbox": [10.5, 5, 30, 25], "bbox_label": 0, "ignore_flag": 1}


@pytest.mark.parametrize("use_ignored", [False, True])
def test_difficult_objects_can_be_trained_on(files, load, use_ignored):
    dataset = load(files.xml().replace("<difficult>0", "<difficult>1"), use_ignored=use_ignored)
    assert dataset[0]["instances"] == [box | {"ignore_flag": int(not use_ignored)} for box in CLEAN]


def test_counts_what_it_drops(files, load):
    boxes = [[10, 5, 30, 25], [4, 4, 4, 9], [70, 5, 90, 25], [4, 4, 4.5, 9], [1, 1, 9, 9]]
    dataset = load(files.xml(names=["dog"] * 4 + ["fox"], boxes=boxes), drop_other_classes=True)
    assert dataset.get_data_info(0)["instances"] == CLEAN[:1]
    reasons = ["of zero area", "outside the image", "thinner than a pixel", "of other classes"]
    assert dataset.dropped == {f"boxes {reason}": 1 for reason in reasons}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (">dog<", ">Dog<", "the class 'Dog' is not among .* Is it 'dog'"),
        (">dog<", "><", "has no <name>"),
        (">11<", ">11,5<", "<xmin> is '11,5'"),
        (">11<", ">nan<", "<xmin> is 'nan'"),
        ("<difficult>0", "<difficult>maybe", "<difficult> is 'maybe'"),
        ("</annotation>", "", "not valid XML"),
        ("annotation>", "annotations>", "not PASCAL VOC XML"),
    ],
)
def test_refuses(files, load, old, new, cause):
    with pytest.raises(GBDError, match=rf"a\.xml: .*{cause}"):
        load(files.xml().replace(old, new))


def test_refuses_a_listed_image_without_xml(files, load):
    with pytest.raises(GBDError, match=r"train\.txt: it lists 'b'"):
        load(files.xml(), listed="a\nb")


def test_refuses_a_stale_filename_that_leads_to_another_picture(files, load, tmp_path):
    files.text(tmp_path / "Annotations" / "b.xml", files.xml("a.jpg"))
    with pytest.raises(GBDError, match="both describe"):
        load(files.xml(), listed="a\nb")


def test_refuses_too_many_boxes(files, load):
    with pytest.raises(GBDError, match="over the limit of 20,000"):
        load(files.xml(names=["dog"] * (MAX_BOXES + 1), boxes=files.BOXES[:1] * (MAX_BOXES + 1)))


def test_a_picture_damaged_after_the_check_is_named(files, load, tmp_path):
    dataset = load(files.xml(), pipeline=[{"type": "LoadImageFromFile"}])
    files.text(tmp_path / "JPEGImages" / "a.jpg", "gone")
    with pytest.raises(GBDError, match=r"a\.jpg: not a readable picture"):
        dataset[0]


def test_agrees_with_mmdetection_on_clean_files(real_data):
    arguments = dict(
        data_root=str(real_data / "BCCD"),
        ann_file="ImageSets/Main/test.txt",
        data_prefix={"sub_data_root": ""},
        metainfo={"classes": ("WBC", "RBC", "Platelets")},
        filter_cfg={"bbox_min_size": 32},
    )
    ours, theirs = GBDVOCDataset(**arguments), VOCDataset(**arguments)
    assert len(ours) == len(theirs) == 72
    for index in range(72):
        for key in ("img_id", "img_path", "width", "height", "instances"):
            assert ours.get_data_info(index)[key] == theirs.get_data_info(index)[key]
