import copy
import pickle

import cv2
import numpy as np
import pytest
from mmdet.datasets.transforms import Expand, RandomAffine
from mmdet.registry import DATASETS
from mmengine.config import Config
from mmengine.dataset import Compose

from mmdet_gbd import GBDError
from mmdet_gbd.proposals import AddProposals, apply_source, selective_search, write_store
from mmdet_gbd.proposals.prepare import prepare_for_inference

LOAD, ANNOTATIONS, PACK = (dict(type=name) for name in ("LoadImageFromFile", "LoadAnnotations", "PackDetInputs"))
RESIZE, FLIP = dict(type="Resize", scale=(150, 120)), dict(type="RandomFlip", prob=1.0)
CROP, PAD = dict(type="RandomCrop", crop_size=(40, 60)), dict(type="Pad", size=(128, 128))
EXPAND, IOU_CROP = dict(type="Expand", prob=1.0), dict(type="MinIoURandomCrop")
SHIFT = dict(type="RandomShift", prob=1.0, max_shift_px=4)
RESIZES_AND_FLIPS = [
    [],
    [RESIZE, FLIP],
    [dict(type="RandomChoiceResize", scales=[(200, 100), (80, 50)], keep_ratio=True)],
    [dict(type="PhotoMetricDistortion"), dict(type="FixShapeResize", width=50, height=70)],
]


class MyExpand(Expand):
    pass


class MyAffine(RandomAffine):
    pass


@pytest.fixture
def add(tmp_path, objects):
    """A step whose only proposal is the object."""
    write_store(tmp_path / "known.gbdp", objects)
    return dict(type="AddProposals", source=dict(store=str(tmp_path / "known.gbdp")))


def prepared(steps, prepare=apply_source):
    cfg = Config(dict(test_dataloader=dict(dataset=dict(type="CocoDataset", pipeline=copy.deepcopy(steps)))))
    prepare(cfg)
    return Compose(cfg.test_dataloader.dataset.pipeline)


def run(pipeline, images):
    np.random.seed(0)
    return [packed for image in images if (packed := pipeline(dict(image)))]


def assert_on_the_objects(outputs):
    assert len(outputs) > 6
    for sample in (packed["data_samples"] for packed in outputs):
        np.testing.assert_allclose(sample.proposals.bboxes, sample.gt_instances.bboxes.tensor, atol=1e-3)


@pytest.mark.parametrize(
    "moves",
    [
        *RESIZES_AND_FLIPS,
        [dict(FLIP, direction="diagonal"), CROP, RESIZE, RESIZE],
        [CROP, PAD, FLIP],
        [CROP, dict(type="FixShapeResize", width=120, height=160, keep_ratio=True)],
        [FLIP, IOU_CROP, RESIZE],
        [dict(type="PhotoMetricDistortion"), dict(type="Expand"), IOU_CROP, FLIP],
        [CROP, EXPAND],
        [dict(type="RandomChoice", transforms=[[dict(type=MyExpand)], [IOU_CROP, PAD]])],
        [dict(type="Rotate", prob=1.0)],
    ],
)
def test_proposals_move_as_the_objects_do_and_change_nothing_else(images, add, moves):
    outputs = run(prepared([LOAD, ANNOTATIONS, *moves, add, PACK]), images)
    assert_on_the_objects(outputs)
    for ours, stock in zip(outputs, run(Compose([LOAD, ANNOTATIONS, *moves, PACK]), images), strict=True):
        assert ours["inputs"].equal(stock["inputs"])
        assert ours["data_samples"].metainfo == stock["data_samples"].metainfo
        assert ours["data_samples"].gt_instances.bboxes.tensor.equal(stock["data_samples"].gt_instances.bboxes.tensor)


@pytest.mark.parametrize("annotations", [[], [dict(ANNOTATIONS, box_type=None)]])
def test_expand_without_box_objects(images, add, annotations):
    for results in run(prepared([LOAD, *annotations, EXPAND, add]), images):
        rows, columns = np.nonzero(results["img"][..., 0] == 255)
        white = [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
        assert results["proposals"].tolist() == white
        assert results["gt_bboxes"].tolist() == white if annotations else "gt_bboxes" not in results


def unrecorded_flip(results):
    results["gt_bboxes"].flip_(results["img_shape"], "vertical")
    return results


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ([dict(type="RandomAffine")], [], "cannot follow mmdet's RandomAffine"),
        ([dict(type="RandomApply", transforms=dict(type=MyAffine))], [], "cannot follow .*MyAffine"),
        ([dict(type="Albu", transforms=[dict(type="CenterCrop")])], [], "cannot follow mmdet's Albu"),
        ([dict(type="CenterCrop", crop_size=32)], [], "cannot follow mmcv's CenterCrop"),
        ([dict(RESIZE, type="mmcv.Resize")], [], "cannot follow mmcv's Resize"),
        ([dict(RESIZE, _scope_="mmengine")], [], "cannot follow mmcv's Resize"),
        ([], [SHIFT], "cannot follow mmdet's RandomShift"),
        ([unrecorded_flip], [], "without recording"),
        ([Expand(prob=1.0)], [], "apply_source"),
        ([RESIZE], [FLIP], "after AddProposals"),
        ([], [EXPAND], "after AddProposals"),
        ([], [IOU_CROP], "after AddProposals"),
        ([], [dict(type="TestTimeAug", transforms=[[RESIZE]])], "after AddProposals"),
        ([], [dict(type="AddProposals")], "twice"),
    ],
)
def test_never_left_unmoved(images, add, before, after, cause):
    with pytest.raises(GBDError, match=cause):
        run(prepared([LOAD, ANNOTATIONS, *before, add, *after, PACK]), images)


def test_what_moves_nothing_may_come_after(images, add):
    after = [dict(type="PhotoMetricDistortion"), PAD]
    assert_on_the_objects(run(prepared([LOAD, ANNOTATIONS, add, *after, PACK]), images))


def test_a_wrappers_pipeline_continues_its_datasets(cfg, add):
    inner = cfg.train_dataloader.dataset | dict(pipeline=[LOAD, ANNOTATIONS, EXPAND])
    cfg.train_dataloader.dataset = dict(type="MultiImageMixDataset", dataset=inner, pipeline=[add, PACK])
    apply_source(cfg)
    dataset = DATASETS.build(cfg.train_dataloader.dataset)
    assert_on_the_objects([dataset[index] for index in range(12)])
    cfg.train_dataloader.dataset.pipeline = [dict(type="Mosaic"), add, PACK]
    with pytest.raises(GBDError, match="cannot follow mmdet's Mosaic"):
        apply_source(cfg)


def test_only_pipelines_with_proposals_are_rewritten_and_only_once(cfg, add, tmp_path):
    theirs = cfg.train_dataloader.dataset | dict(pipeline=[LOAD, ANNOTATIONS, EXPAND, SHIFT, PACK])
    ours = theirs | dict(pipeline=[LOAD, ANNOTATIONS, EXPAND, IOU_CROP, add, PACK])
    cfg.train_dataloader.dataset = dict(type="ConcatDataset", datasets=[theirs, ours])
    apply_source(cfg)
    assert cfg.train_dataloader.dataset.datasets[0] == theirs
    cfg.dump(tmp_path / "dumped.py")
    again = Config.fromfile(tmp_path / "dumped.py")
    apply_source(again)
    assert again.to_dict() == cfg.to_dict()
    dataset = pickle.loads(pickle.dumps(DATASETS.build(again.train_dataloader.dataset.datasets[1])))
    assert_on_the_objects([dataset[index] for index in range(12)])


@pytest.mark.parametrize("moves", RESIZES_AND_FLIPS)
def test_built_by_hand_it_follows_resizes_and_flips(images, add, moves):
    assert_on_the_objects(run(Compose([LOAD, ANNOTATIONS, *moves, add, PACK]), images))


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ([EXPAND, RESIZE], [], "apply_source"),
        ([dict(type="CenterCrop", crop_size=32)], [], "apply_source"),
        ([CROP, dict(PAD, size=(96, 64))], [], "apply_source"),
        ([ANNOTATIONS, IOU_CROP, RESIZE], [], "apply_source"),
        ([ANNOTATIONS, SHIFT], [], "apply_source"),
        ([ANNOTATIONS, dict(type="RandomAffine")], [], "apply_source"),
        ([], [FLIP], "after AddProposals"),
        ([], [EXPAND], "after AddProposals"),
        ([ANNOTATIONS], [SHIFT], "after AddProposals"),
    ],
)
def test_built_by_hand_it_refuses_other_moves(images, add, before, after, cause):
    with pytest.raises(GBDError, match=cause):
        run(Compose([LOAD, *before, add, *after, PACK]), images)


@pytest.mark.parametrize("to_float32", [False, True])
def test_arrays_and_new_files_get_the_original_pictures_proposals_in_every_view(images, to_float32):
    path = images[0]["img_path"]
    expected = selective_search(cv2.imread(path))[:7] * 2
    flipped = np.abs([192, 0, 192, 0] - expected[:, [2, 1, 0, 3]])
    add = dict(type="AddProposals", max_proposals=7)
    choices = [[dict(type="Resize", scale_factor=2.0)], [dict(FLIP, prob=0.0), FLIP], [add], [PACK]]
    steps = [dict(type="InferencerLoader", to_float32=to_float32), dict(type="TestTimeAug", transforms=choices)]
    for given in (path, cv2.imread(path)):
        views = prepared(steps, prepare_for_inference)(given)
        np.testing.assert_allclose([view.proposals.bboxes for view in views["data_samples"]], [expected, flipped])
    with pytest.raises(GBDError, match="KeepOriginalImage"):
        Compose(steps)(cv2.imread(path))


def test_given_proposals(images):
    boxes = np.array([[0, 0, 5, 5], [200, 0, 300, 9], [1, 1, 120, 9]], np.float32)

    def added(proposals):
        return Compose([LOAD, AddProposals(1)])(images[0] | {"proposals": proposals})["proposals"].tolist()

    assert added(boxes) == [[0, 0, 5, 5], [96, 0, 96, 9], [1, 1, 96, 9]]
    assert added(dict(bboxes=boxes, scores=[0.1, 0.9, 0.5])) == [[1, 1, 96, 9]]
    assert added([]) == []


def test_a_copy_carries_no_boxes(images, add):
    add = AddProposals(source=add["source"])
    unused = pickle.dumps(add)
    Compose([LOAD, add])(images[0])
    assert pickle.dumps(add) == unused
