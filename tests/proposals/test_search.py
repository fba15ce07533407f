import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmdet_gbd import GBDError
from mmdet_gbd.evaluation.recall import proposal_recall
from mmdet_gbd.proposals import selective_search
from mmdet_gbd.proposals.prepare import list_images


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([(), (1,), (3,)]), st.integers(8, 100))
def test_boxes_are_distinct_inside_and_repeatable(height, width, channels, size):
    image = np.random.default_rng(0).integers(0, 256, (height, width, *channels), np.uint8)
    boxes = selective_search(image, size)
    assert boxes.dtype == np.float32
    assert boxes.min() == 0 and boxes.max(0)[2:].tolist() == [width, height]
    assert (boxes[:, 2:] > boxes[:, :2]).all()
    assert len(np.unique(boxes, axis=0)) == len(boxes)
    np.testing.assert_array_equal(selective_search(image.astype(np.float32), size, max_proposals=5), boxes[:5])


def test_merges_the_parts_of_an_object():
    image = np.zeros((120, 200, 3), np.uint8)
    image[20:60, 100:130], image[20:60, 130:160] = (0, 0, 255), (0, 255, 255)
    parts_and_whole = np.array([[100, 20, 130, 60], [130, 20, 160, 60], [100, 20, 160, 60]])
    assert proposal_recall([(parts_and_whole, selective_search(image))], iou=0.8)["100"] == 1


def test_refuses_what_is_not_an_image():
    with pytest.raises(GBDError, match=r"shape \(3, 9, 9\)"):
        selective_search(np.zeros((3, 9, 9)))


def test_recall_on_photographs(real_data):
    dataset = dict(type="CocoDataset", ann_file="annotations/instances_val2017.json", data_prefix=dict(img="val2017"))
    pairs = []
    for image in list_images(dataset, data_root=str(real_data / "coco")):
        boxes = np.array([one["bbox"] for one in image["instances"] if not one["ignore_flag"]]).reshape(-1, 4)
        large = boxes[(boxes[:, 2:] - boxes[:, :2]).prod(1) > 32**2]
        pairs.append((large, selective_search(cv2.imread(image["img_path"]))))
    assert proposal_recall(pairs)["all"] > 0.8


def test_recall_counts_objects_by_the_rank_of_their_first_proposal():
    objects = np.array([[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]], np.float32)
    boxes = np.full((1500, 4), 99, np.float32)
    boxes[[99, 100, 1200]] = [0, 0, 10, 5], objects[1], objects[2]
    recall = proposal_recall([(objects, boxes), (objects[:1], boxes[:0]), (objects[:0], boxes)])
    assert recall == {"100": 0.25, "300": 0.5, "1000": 0.5, "all": 0.75}
    assert proposal_recall([]) == {}
