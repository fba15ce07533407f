import copy
import multiprocessing
import pickle
import shutil
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
from mmdet.registry import DATASETS
from mmengine.config import Config
from torch.utils.data import DataLoader

from mmdet_gbd import GBDError
from mmdet_gbd.proposals import prepare, prepare_proposals, search, selective_search, source, write_store


def first_proposals(cfg):
    return DATASETS.build(cfg.train_dataloader.dataset)[0]["data_samples"].proposals.bboxes.numpy()


@pytest.fixture
def searches(tmp_path, monkeypatch):
    """Counts the images searched, in any process."""
    log = tmp_path / "searches"
    log.touch()

    def counting(*args, **kwargs):
        with log.open("a") as file:
            file.write(".")
        return selective_search(*args, **kwargs)

    monkeypatch.setattr(search, "selective_search", counting)
    return lambda: len(log.read_text())


def test_made_once_by_ranks_that_start_together(cfg, images, searches, monkeypatch):
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=prepare_proposals, args=(cfg, ["train"])) for _ in range(2)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0, 0]
    monkeypatch.delattr(prepare, "list_images")  # A later run does not even read the annotations.
    (line,) = prepare_proposals(cfg, ["train", "val"])
    assert "12 images" in line and "100.0% at 100" in line
    np.testing.assert_array_equal(first_proposals(cfg), 2 * selective_search(cv2.imread(images[0]["img_path"])))
    assert searches() == 12


def test_cache_follows_content_and_settings_but_not_place(cfg, tmp_path, searches):
    prepare_proposals(cfg, ["train"])
    cfg.train_dataloader.dataset.data_root = str(shutil.move(tmp_path / "data", tmp_path / "moved"))
    prepare_proposals(cfg, ["train"])
    assert searches() == 12
    cv2.imwrite(str(tmp_path / "moved/images/im0.png"), np.zeros((64, 96, 3), np.uint8))
    prepare_proposals(cfg, ["train"])
    assert searches() == 13
    assert first_proposals(cfg).tolist() == [[0, 0, 192, 128]]
    cfg.merge_from_dict({"proposals.size": 48})
    prepare_proposals(cfg, ["train"])
    assert searches() == 25


def test_resumes_after_an_unreadable_image(cfg, images, searches, monkeypatch):
    monkeypatch.setattr(source, "_IMAGES_A_PART", 5)
    last = Path(images[-1]["img_path"])
    content = last.read_bytes()
    last.write_bytes(b"broken")
    with pytest.raises(GBDError, match=r"im11\.png: not a readable picture"):
        prepare_proposals(cfg, ["train"])
    last.write_bytes(content)
    prepare_proposals(cfg, ["train"])
    assert searches() == 11 + 2


def test_store_reaches_wrapped_datasets_and_the_dumped_config(cfg, objects, tmp_path):
    write_store(tmp_path / "a.gbdp", objects | {__file__: []})
    inner = dict(type="ConcatDataset", datasets=[cfg.train_dataloader.dataset])
    cfg.train_dataloader.dataset = dict(type="RepeatDataset", times=2, dataset=inner)
    cfg.merge_from_dict({"proposals.store": str(tmp_path / "a.gbdp")})
    prepare_proposals(cfg, ["train"])
    cfg.dump(tmp_path / "dumped.py")
    assert first_proposals(Config.fromfile(tmp_path / "dumped.py")).tolist() == [[80, 12, 152, 52]]


def test_images_that_a_store_lacks_are_named_or_made(cfg, objects, tmp_path, searches):
    write_store(tmp_path / "a.gbdp", dict(list(objects.items())[:10]))
    cfg.proposals = dict(store=str(tmp_path / "a.gbdp"))
    with pytest.raises(GBDError, match=r"a\.gbdp: no proposals for \S+im10\.png, \S+im11\.png\."):
        prepare_proposals(cfg, ["train"])
    cfg.proposals.method = "selective_search"
    prepare_proposals(cfg, ["train"])
    assert searches() == 2


@pytest.mark.parametrize(("flag", "corner"), [("color", [128, 192]), ("color_ignore_orientation", [192, 128])])
def test_exif_rotation_is_read_as_the_pipeline_reads_it(cfg, images, flag, corner):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.new("RGB", (96, 64)).save(images[0]["img_path"], "JPEG", exif=exif)
    cfg.train_dataloader.dataset.indices = 1
    cfg.train_dataloader.dataset.pipeline[0].color_type = flag
    prepare_proposals(cfg, ["train"])
    assert first_proposals(cfg).tolist() == [[0, 0, *corner]]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (dict(stor="a"), "keys among store"),
        ("a.gbdp", "expected a dictionary"),
        (dict(count=10**6), "from 1 to 100,000"),
        (dict(checkpoint="a.pth"), "need both"),
        (dict(store="a.gbdp"), "no such proposal store"),
    ],
)
def test_bad_settings(cfg, entry, cause):
    cfg.proposals = entry
    with pytest.raises(GBDError, match=cause):
        prepare_proposals(cfg, ["train"])


def test_a_config_without_proposals_is_left_alone(cfg, tmp_path):
    del cfg.train_dataloader.dataset.pipeline[3]
    before = copy.deepcopy(cfg.to_dict())
    assert prepare_proposals(cfg, ["train"]) == []
    assert cfg.to_dict() == before and not (tmp_path / "cache").exists()


def test_spawned_workers_are_not_sent_the_stores(cfg, images, tmp_path, monkeypatch, warm):
    write_store(tmp_path / "large.gbdp", {__file__: np.tile(np.float32([0, 0, 9, 9]), (100_000, 1))})
    cfg.proposals = dict(store=str(tmp_path / "large.gbdp"), method="selective_search")
    sent = []

    def spawning(*args, **kwargs):
        sent.append(len(pickle.dumps((args, kwargs["collate_fn"]))))
        return DataLoader(*args, **kwargs | dict(num_workers=1, multiprocessing_context=warm))  # Pickles too

    monkeypatch.setattr(source, "DataLoader", spawning)
    prepare_proposals(cfg, ["train"])
    assert max(sent) < (tmp_path / "large.gbdp").stat().st_size / 100
    np.testing.assert_array_equal(first_proposals(cfg), 2 * selective_search(cv2.imread(images[0]["img_path"])))
