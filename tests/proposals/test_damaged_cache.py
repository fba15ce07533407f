import numpy as np
import pytest

from mmdet_gbd import GBDError
from mmdet_gbd.files import cache_dir
from mmdet_gbd.proposals import prepare_proposals, write_store
from mmdet_gbd.proposals.source import ProposalSource
from mmdet_gbd.proposals.store import file_key
from tests.faults import damage


def stored(images):
    source = ProposalSource()
    return [np.array(source.stored(file_key(image["img_path"]))) for image in images]


@pytest.mark.parametrize("pattern", ["*.gbdp", "*.receipt"])
@pytest.mark.parametrize("at", [0, 0.03, 0.99])
def test_what_is_damaged_in_the_cache_is_made_again(cfg, images, pattern, at):
    lines, boxes = prepare_proposals(cfg, ["train"]), stored(images)
    damage(*cache_dir("proposals").rglob(pattern), at=at, size=4)
    assert prepare_proposals(cfg, ["train"]) == lines
    np.testing.assert_equal(stored(images), boxes)


def test_a_damaged_part_of_an_interrupted_run_is_made_again(cfg, images):
    parts = ProposalSource().cache / "parts"
    write_store(parts / "a.gbdp", {images[0]["img_path"]: np.full((50, 4), 7)})
    damage(parts / "a.gbdp")
    (parts / "b.gbdp").touch()
    prepare_proposals(cfg, ["train"])
    assert stored(images)[0].max(axis=0)[2:].tolist() == [96, 64]


def test_a_damaged_store_of_the_users_is_refused_and_left(cfg, objects, tmp_path):
    write_store(tmp_path / "mine.gbdp", objects)
    damage(tmp_path / "mine.gbdp", at=0.1, size=1)
    cfg.proposals = dict(store=str(tmp_path / "mine.gbdp"), method="selective_search")
    with pytest.raises(GBDError, match=r"mine\.gbdp: the store is damaged"):
        prepare_proposals(cfg, ["train"])
    assert (tmp_path / "mine.gbdp").exists()
