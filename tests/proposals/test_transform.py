import pickle

import cv2
import numpy as np
import pytest
from mmengine.dataset import Compose

from mmdet_gbd import GBDError
from mmdet_gbd.proposals import AddProposals, selective_search, write_store

LOAD, ANNOTATIONS, PACK = (dict(type=name) for name in ("LoadImageFromFile", "LoadAnnotations", "PackDetInputs"))
RESIZE, FLIP = dict(type="Resize", scale=(150, 120)), dict(type="RandomFlip", prob=1.0)
CROP = dict(type="RandomCrop", crop_size=(40, 60))


@pytest.fixture
def add(tmp_path, objects):
    """A step whose only proposal is the object."""
    write_store(tmp_path / "known.gbdp", objects)
    return AddProposals(source=dict(store=str(tmp_path / "known.gbdp")))


@pytest.mark.parametrize(
    "moves",
    [
        [],
        [RESIZE, FLIP],
        [dict(FLIP, direction="diagonal"), CROP, RESIZE, RESIZE],
        [dict(type="RandomChoiceResize", scales=[(200, 100), (80, 50)], keep_ratio=True)],
        [CROP, dict(type="Pad", size=(128, 128)), FLIP],
        [FLIP, dict(type="MinIoURandomCrop"), RESIZE],
        [dict(type="PhotoMetricDistortion"), dict(type="Expand"), dict(type="MinIoURandomCrop"), FLIP],
        [CROP, dict(type="Expand", prob=1.0)],
        [dict(type="Rotate", prob=1.0)],
    ],
)
def test_proposals_move_as_the_objects_do(images, add, moves):
    np.random.seed(0)
    pipeline = Compose([LOAD, ANNOTATIONS, *moves, add, PACK])
    samples = [packed["data_samples"] for image in images if (packed := pipeline(dict(image)))]
    assert len(samples) > 6
    for sample in samples:
        np.testing.assert_allclose(sample.proposals.bboxes, sample.gt_instances.bboxes.tensor, atol=1e-3)


def unrecorded_flip(results):
    results["gt_bboxes"].flip_(results["img_shape"], "vertical")
    return results


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ([dict(type="RandomAffine")], [], "cannot follow mmdet's RandomAffine"),
        ([], [dict(type="RandomShift")], "cannot follow mmdet's RandomShift"),
        ([unrecorded_flip], [], "without recording"),
        ([RESIZE], [FLIP], "after AddProposals"),
        ([], [dict(type="AddProposals")], "twice"),
    ],
)
def test_never_left_unmoved(images, add, before, after, cause):
    with pytest.raises(GBDError, match=cause):
        Compose([LOAD, ANNOTATIONS, *before, add, *after, PACK])(images[0])


def test_arrays_and_new_files_get_the_original_pictures_proposals_in_every_view(images):
    path = images[0]["img_path"]
    expected = selective_search(cv2.imread(path))[:7] * 2
    flipped = np.abs([192, 0, 192, 0] - expected[:, [2, 1, 0, 3]])
    for given in (path, cv2.imread(path)):
        steps = [[dict(type="Resize", scale_factor=2.0)], [dict(FLIP, prob=0.0), FLIP], [AddProposals(7)], [PACK]]
        views = Compose([dict(type="InferencerLoader"), dict(type="TestTimeAug", transforms=steps)])(given)
        np.testing.assert_allclose([view.proposals.bboxes for view in views["data_samples"]], [expected, flipped])


def test_given_proposals(images):
    boxes = np.array([[0, 0, 5, 5], [200, 0, 300, 9], [1, 1, 120, 9]], np.float32)

    def run(proposals):
        return Compose([LOAD, AddProposals(1)])(images[0] | {"proposals": proposals})["proposals"].tolist()

    assert run(boxes) == [[0, 0, 5, 5], [96, 0, 96, 9], [1, 1, 96, 9]]
    assert run(dict(bboxes=boxes, scores=[0.1, 0.9, 0.5])) == [[1, 1, 96, 9]]
    assert run([]) == []


def test_a_copy_carries_no_boxes(images, add):
    unused = pickle.dumps(add)
    Compose([LOAD, add])(images[0])
    assert pickle.dumps(add) == unused
