import copy

import numpy as np
import pytest

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.datasets import fitting
from mmdet_gbd.datasets.configs import find_steps
from mmdet_gbd.datasets.fitted import Fitted, anchors_of, input_size, recall_fitted, settings_of
from mmdet_gbd.datasets.object_sizes import size_notes
from mmdet_gbd.datasets.tiles import tile_infos

SHIPPED = "faster_rcnn_gbd_dinov2_voc07"
STORED = {"picture_side": 840, "anchor_sizes": [14, 56.6, 200], "proposals": 900, "detections": 450, "tile": 0}


@pytest.fixture(scope="module")
def shipped():
    return load_config(SHIPPED)


def picture(width, height, count, side):
    corners = np.random.default_rng(0).uniform(0, (width - side, height - side), (count, 2))
    boxes = np.hstack([corners, corners + side]).tolist()
    return {"width": width, "height": height, "instances": [{"bbox": box, "bbox_label": 0} for box in boxes]}


@pytest.fixture
def fit(shipped, monkeypatch):
    def run(info, options=None):
        monkeypatch.setattr(fitting, "read_dataset", lambda leaf: (None, [info]))
        cfg = load_config(shipped, options or {"fit_to_data": True})
        return cfg, fitting.fit_to_data(cfg)

    return run


def test_an_ordinary_folder_changes_nothing(fit, shipped):
    cfg, lines = fit(picture(500, 375, 30, 60))
    assert cfg.to_dict() == {**shipped.to_dict(), "fit_to_data": {}}
    assert "settings stay" in lines[0]


@pytest.mark.parametrize("config", [SHIPPED, "faster_rcnn_gbd_r18_voc07"])
def test_bccd_changes_nothing(config, real_data):
    cfg = load_config(config, {"fit_to_data": True}, real_data / "BCCD")
    assert "settings stay" in fitting.fit_to_data(cfg)[0]


def test_small_objects_in_small_pictures_enlarge_every_view_once(fit, shipped):
    cfg, _ = fit(picture(640, 512, 20, 12))
    assert (input_size(cfg), cfg.fitted.tile) == ((840, 630), 0)
    assert [step.scale for step in find_steps(cfg.train_dataloader, "Resize")] == [(840, 630), (672, 504)]
    assert next(find_steps(cfg.val_dataloader, "Resize")).scale == (840, 630)
    assert anchors_of(cfg).base_sizes == [14.8, 58.1, 200]
    assert anchors_of(cfg).num_base_priors == anchors_of(shipped).num_base_priors


def test_a_large_photo_is_tiled_so_that_its_objects_have_two_strides(fit):
    cfg, lines = fit(picture(8000, 6000, 50, 40))
    assert (input_size(cfg), cfg.fitted.tile, cfg.fitted.detections) == ((560, 420), 600, 100)
    assert "small objects have 40 pixels, and 3 at 560x420" in lines[0]


def test_a_crowd_raises_every_limit(fit):
    model = fit(picture(560, 420, 300, 30))[0].model
    assert model.test_cfg.rcnn.max_per_img == 450
    assert model.test_cfg.rpn.max_per_img == model.train_cfg.rpn_proposal.max_per_img == 900
    assert model.test_cfg.rpn.nms_pre == 2700


def test_overrides_win_over_the_choice_and_over_a_checkpoint(fit, shipped):
    options = {"model.test_cfg.rcnn.max_per_img": 7, "test_dataloader.dataset.pipeline.1.scale": (280, 210)}
    chosen, _ = fit(picture(8000, 6000, 300, 40), {**options, "fit_to_data": True, "fit_to_data.tile": 0})
    recalled = copy.deepcopy(load_config(shipped, options))
    recall_fitted(recalled, {"fitted": STORED}, "a.pth")
    for cfg in (chosen, recalled):
        assert settings_of(cfg)._replace(anchor_sizes=None) == Fitted(280, None, 900, 7, 0)


@pytest.mark.parametrize(
    "change",
    [
        {"tile": "../x"},
        {"tile": 1},
        {"picture_side": 10**9},
        {"proposals": True},
        {"anchor_sizes": [{"type": "Hook"}] * 3},
        {"anchor_sizes": [float("nan")] * 3},
        {"anchor_sizes": [8, 16]},
        {"type": "Hook"},
    ],
)
def test_only_sizes_and_counts_are_taken_from_a_file(shipped, change):
    with pytest.raises(GBDError, match=r"^a\.pth: "):
        recall_fitted(shipped, {"fitted": STORED | change}, "a.pth")


def test_a_wrong_entry_or_model_is_refused(fit):
    with pytest.raises(GBDError, match="fit_to_data takes True"):
        fit(picture(500, 375, 3, 60), {"fit_to_data.max_zoom": 0})
    with pytest.raises(GBDError, match="need a two-stage detector"):
        fitting.fit_to_data(load_config("fast_rcnn_gbd_r18_voc07", {"fit_to_data": True}))


def test_without_the_entry_lost_objects_are_remarked_on(shipped):
    small, many = size_notes(shipped, "test", [picture(8000, 6000, 3000, 40)])
    assert "from 40 pixels to 3" in small
    assert "3,000 objects" in many
    assert all("fit_to_data" in note for note in (small, many))
    assert size_notes(shipped, "test", [picture(500, 375, 100, 20)]) == []


def test_with_the_entry_nobody_is_told_to_add_it(shipped):
    (note,) = size_notes(load_config(shipped, {"fit_to_data": True}), "val", [picture(8000, 6000, 3, 40)])
    assert "follow the train split" in note


def test_cut_objects_are_clipped_or_ignored_and_most_empty_tiles_left_out():
    boxes = [[80, 10, 110, 30], [95, 50, 125, 70]]
    info = {"width": 1000, "height": 100, "instances": [{"bbox": box, "bbox_label": 1} for box in boxes]}
    entries = tile_infos([info], 100, (50, 50))
    assert entries[0]["instances"] == [
        {"bbox": [40, 5, 50, 15], "bbox_label": 1, "ignore_flag": 0},
        {"bbox": [47.5, 25, 50, 35], "bbox_label": 1, "ignore_flag": 1},
    ]
    assert [one["tile"][:4] for one in entries[:3]] == [(0, 0, 100, 100), (75, 0, 175, 100), (0, 0, 300, 100)]
    assert len(entries) == 4
    assert entries == tile_infos([info], 100, (50, 50))
