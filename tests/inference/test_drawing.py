from pathlib import Path

import numpy as np

from mmdet_gbd.inference.drawing import draw_detections, name_and_font
from mmdet_gbd.inference.results import Detections


def drawn(name, size=(100, 200), masks=None):
    found = Detections(np.array([[20.0, 40, 90, 80]]), np.array([0.9]), np.array([7]), [name], masks)
    blank = np.zeros((*size, 3), np.uint8)
    picture = draw_detections(blank, found)
    assert not blank.any()
    return picture


def test_box_mask_and_name():
    plain = drawn("cafe")
    assert plain[80, 20:91].all() and plain[40:81, 90].all() and not plain[42:79, 22:89].any()
    assert plain[30:39, 20].all()
    assert drawn("cafe", masks=np.ones((1, 100, 200), bool))[60, 50].all()


def test_other_scripts_are_told_apart():
    assert len({drawn(name).tobytes() for name in ("cafe", "café", "cafè", "кот", "кит")}) == 5


def test_a_name_that_no_font_has_becomes_its_number():
    assert name_and_font("кот", 7)[0] == "кот"
    assert name_and_font("\U0010fffd", 7)[0] == "class 7"


def test_plain_names_get_the_font_that_the_search_gives_others():
    assert Path(name_and_font("cafe", 7)[1]).read_bytes() == Path(name_and_font("café", 7)[1]).read_bytes()


def test_a_picture_smaller_than_the_name():
    assert drawn("a long name", size=(5, 9)).any()


def test_a_name_at_the_edge_stays_whole():
    def name_pixels(x, y):
        found = Detections(np.array([[x, y, x, y]], float), np.array([0.9]), np.array([7]), ["cafe"])
        return draw_detections(np.zeros((100, 200, 3), np.uint8), found).any(axis=2).sum()

    assert name_pixels(199, 0) >= name_pixels(50, 50) - 1 > 100  # The 1 is the box.
