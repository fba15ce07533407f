from pathlib import Path

import pytest

from mmdet_gbd.datasets.images import IMAGE_SUFFIXES
from mmdet_gbd.datasets.lookup import Lookup


def find_each(folder, present, written):
    for name in present:
        (folder / name).touch()
    found = Lookup(str(folder), IMAGE_SUFFIXES).find_each([[name] for name in written])
    return [path and Path(path).name for path in found]


@pytest.mark.parametrize(
    ("present", "written"),
    [
        ("my photo.jpg", "my%20photo.jpg"),
        ("my%20photo.jpg", "my photo.jpg"),
        ("Capture d\u2019écran (2).png", "Capture_d%C3%A9cran_2.png"),
        ("a#1.jpg", "a_1.jpg"),
        ("gear.jpg", "/data/upload/4/cb0618f6-gear.jpg"),
        ("cb0618f6__gear.jpg", "gear.jpg"),
        ("gear.jpg", "/data/local-files/?d=photos%2Fgear.jpg"),
        ("gear.webp.jpg", "gear.jpg"),
    ],
)
def test_names_that_an_export_respelt(tmp_path, present, written):
    assert find_each(tmp_path, [present, "other.jpg"], [written]) == [present]


@pytest.mark.parametrize(
    ("present", "written", "expected"),
    [
        (["a_1.jpg"], ["a 1.jpg", "a_1.jpg"], [None, "a_1.jpg"]),
        (["a_1.jpg"], ["a 1.jpg", "a-1.jpg"], [None, None]),
        (["a_1.jpg", "a-1.jpg"], ["a 1.jpg"], [None]),
        (["11-1.jpg"], ["1-11.jpg"], [None]),
        (["20240102-gate.jpg"], ["20240101-gate.jpg"], [None]),
    ],
)
def test_a_missing_picture_is_not_replaced_by_another(tmp_path, present, written, expected):
    assert find_each(tmp_path, present, written) == expected
