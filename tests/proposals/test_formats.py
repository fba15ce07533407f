import os
import pickle
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.io
import torch
from mmdet.registry import DATASETS
from mmengine.config import Config
from mmengine.fileio import LocalBackend, register_backend
from mmengine.structures import InstanceData

from mmdet_gbd import GBDError
from mmdet_gbd.datasets import check_config
from mmdet_gbd.proposals import apply_source, prepare_proposals
from mmdet_gbd.proposals.formats import read_proposals
from mmdet_gbd.proposals.quality import check_plausible

BEST_FIRST = np.array([[10, 2, 50, 30], [4, 8, 20, 60]], np.float32)
WORST_FIRST, SCORES = BEST_FIRST[::-1].copy(), np.array([0.1, 0.9], np.float32)
MATLAB = (BEST_FIRST[:, [1, 0, 3, 2]] + 1).astype(np.uint16)
IMAGES = [dict(img_path="data/val/b.jpg", img_id=7), dict(img_path="data/val/absent.jpg", img_id=8)]


def dump(path, content):
    path.write_bytes(pickle.dumps(content))
    return path


def assert_read(path, file_format):
    found, absent = read_proposals(path, file_format, IMAGES)
    assert found.tolist() == BEST_FIRST.tolist() and absent is None


@pytest.mark.parametrize(
    ("file_format", "content"),
    [
        ("mmdet3", {"val/b.jpg": dict(bboxes=BEST_FIRST), "train/b.jpg": dict(bboxes=[])}),
        ("mmdet3", {"renamed\\b.jpg": InstanceData(bboxes=WORST_FIRST, scores=SCORES)}),
        ("mmdet3", {"val/b.jpg": InstanceData(bboxes=torch.tensor(WORST_FIRST.T).T, scores=torch.arange(5.0)[3:])}),
        ("detectron2", dict(ids=[3, 7], boxes=[[], WORST_FIRST], objectness_logits=[[], SCORES])),
        (
            "detectron2",
            dict(ids=["b"], boxes=[[[10, 2, 40, 28], [4, 8, 16, 52]]], objectness_logits=[[2, 1]], bbox_mode=1),
        ),
    ],
)
def test_pickles(tmp_path, file_format, content):
    assert_read(dump(tmp_path / "a.pkl", content), file_format)


def test_mmdet2_goes_by_order(tmp_path):
    path = dump(tmp_path / "a.pkl", [np.column_stack([WORST_FIRST, SCORES]), BEST_FIRST])
    np.testing.assert_array_equal(read_proposals(path, "mmdet2", IMAGES), [BEST_FIRST] * 2)
    with pytest.raises(GBDError, match="lists 2 images and the dataset 1"):
        read_proposals(path, "mmdet2", IMAGES[:1])


def test_one_mat_a_split(tmp_path):
    cells = dict(images=np.array(["a", "b"], object), boxes=np.array([MATLAB[:1], MATLAB], object))
    scipy.io.savemat(tmp_path / "a.mat", cells)
    assert_read(tmp_path / "a.mat", "selective-search")


@pytest.mark.parametrize(
    ("file_format", "content"),
    [
        ("mcg", dict(boxes=MATLAB[::-1], scores=SCORES[:, None])),
        ("gbd", dict(boxes=BEST_FIRST + 1)),
        ("fast-rcnn", dict(boxes=BEST_FIRST)),
    ],
)
def test_one_mat_an_image(tmp_path, file_format, content):
    scipy.io.savemat(tmp_path / "b.mat", content)
    assert_read(tmp_path, file_format)


def test_real_files_read_in_the_wrong_format_are_refused(real_data):
    images = [dict(img_path="000004.jpg", width=500, height=406), dict(img_path="001551.jpg", width=500, height=375)]
    folder = real_data / "selective-search"
    boxes = read_proposals(folder, "fast-rcnn", images)
    assert [found.max(0)[2:].tolist() for found in boxes] == [[499, 405], [499, 374]]
    check_plausible(images, boxes, "folder")
    with pytest.raises(GBDError, match="x and y are swapped"):
        check_plausible(images, read_proposals(folder, "mcg", images), "folder")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda boxes: boxes[:, [1, 0, 3, 2]], "x and y are swapped"),
        (lambda boxes: boxes - np.pad(boxes[:, :2], [(0, 0), (2, 0)]), "x, y, width, height"),
        (lambda boxes: boxes / [96, 64, 96, 64], "shares of the image"),
        (lambda boxes: boxes / 3, "cover 0 of 12 objects checked, too few"),
    ],
)
def test_unreal_recall_names_its_cause(cfg, objects, tmp_path, spoil, cause):
    content = {f"images/{os.path.basename(path)}": dict(bboxes=spoil(boxes)) for path, boxes in objects.items()}
    cfg.train_dataloader.dataset.proposal_file = str(dump(tmp_path / "a.pkl", content))
    with pytest.raises(GBDError, match=f"a.pkl: .*{cause}"):
        prepare_proposals(cfg, ["train"])


@pytest.mark.parametrize("kind", ["CocoDataset", "GBDCocoDataset"])
@pytest.mark.parametrize("stock_pipeline", [False, True])
def test_proposal_file_inside_wrappers(cfg, objects, tmp_path, kind, stock_pipeline):
    content = {f"images/{os.path.basename(path)}": InstanceData(bboxes=boxes) for path, boxes in objects.items()}
    dump(tmp_path / "data/a.pkl", content | {"images/extra.png": dict(bboxes=[])})
    dataset = cfg.train_dataloader.dataset
    dataset.update(type=kind, proposal_file="a.pkl")
    if stock_pipeline:
        broadcast = dict(type="ProposalBroadcaster", transforms=[dataset.pipeline[2]])
        dataset.pipeline[2:4] = dict(type="LoadProposals"), broadcast
    inner = dict(type="ConcatDataset", datasets=[dataset])
    cfg.train_dataloader.dataset = dict(type="RepeatDataset", times=2, dataset=inner)
    assert "100.0% at 100" in prepare_proposals(cfg, ["train"])[0]
    sample = DATASETS.build(cfg.train_dataloader.dataset)[13]["data_samples"]
    assert sample.proposals.bboxes.tolist() == [[82, 14, 154, 54]]


@register_backend("renaming")
class RenamingBackend(LocalBackend):
    @contextmanager
    def get_local_path(self, filepath):
        yield filepath.replace("remote.pkl", "a.pkl")


@pytest.mark.parametrize("kind", ["CocoDataset", "GBDCocoDataset"])
def test_a_proposal_file_keeps_its_scores_and_backend_also_when_dumped(cfg, objects, tmp_path, kind):
    entry = InstanceData(bboxes=WORST_FIRST, scores=SCORES)
    dump(tmp_path / "data/a.pkl", {f"images/{os.path.basename(path)}": entry for path in objects})
    dataset = cfg.train_dataloader.dataset
    dataset.update(type=kind, proposal_file="remote.pkl", backend_args=dict(backend="renaming"))
    dataset.pipeline[2:4] = [dict(type="LoadProposals")]
    apply_source(cfg)
    cfg.dump(tmp_path / "dumped.py")
    again = Config.fromfile(tmp_path / "dumped.py")
    apply_source(again)
    assert again.to_dict() == cfg.to_dict()
    assert check_config(again, ["train"]).splits["train"].boxes == 12
    built = pickle.loads(pickle.dumps(DATASETS.build(again.train_dataloader.dataset)))
    found = built[0]["data_samples"].proposals
    assert type(built).__name__ == kind
    assert (found.bboxes.tolist(), found.scores.tolist()) == (WORST_FIRST.tolist(), SCORES.tolist())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such proposal file"),
        ([], "cannot be read as mmdet3"),
        ({"images/im0.png": dict(bboxes=[])}, r"no proposals for \S+im1.png"),
        ({f"images/im{n}.png": dict(bboxes=[[0, 0, np.nan, 1]]) for n in range(12)}, "NaN"),
    ],
)
def test_a_bad_proposal_file_is_named(cfg, tmp_path, content, cause):
    if content is not None:
        dump(tmp_path / "data/a.pkl", content)
    cfg.train_dataloader.dataset.proposal_file = "a.pkl"
    with pytest.raises(GBDError, match=f"a.pkl.*{cause}"):
        prepare_proposals(cfg, ["train"])


@pytest.mark.parametrize("kind", ["CocoDataset", "GBDCocoDataset"])
@pytest.mark.parametrize("inside_a_tensor", [False, True])
def test_a_proposal_file_cannot_run_code(cfg, tmp_path, kind, inside_a_tensor):
    class Call:
        def __init__(self, function, argument):
            self.call = function, (argument,)

        def __reduce__(self):
            return self.call

    content = Call(os.mkdir, str(tmp_path / "ran"))
    if inside_a_tensor:
        content = Call(torch.storage._load_from_bytes, pickle.dumps(content))
    cfg.train_dataloader.dataset.update(type=kind, proposal_file=str(dump(tmp_path / "a.pkl", content)))
    if kind == "CocoDataset":  # Our own classes need no preparation.
        apply_source(cfg)
    with pytest.raises(GBDError, match=r"a\.pkl: .*code and not data"):
        DATASETS.build(cfg.train_dataloader.dataset)
    assert not (tmp_path / "ran").exists()
