import pytest
from mmengine.config import Config

from mmdet_gbd import GBDError
from mmdet_gbd.checkpoints.recorded_proposals import migrate_dumped_config, propose_as_in_training


def source_after(meta, **entries):
    cfg = Config({"test_dataloader": {"dataset": {"pipeline": [{"type": "AddProposals"}]}}, **entries})
    propose_as_in_training(cfg, meta, "a.pth")
    return cfg.test_dataloader.dataset.pipeline[0].get("source")


def test_the_recorded_entry_wins_over_the_dumped_text_and_the_config_over_both():
    dumped = {"cfg": "proposals = dict(count=7)"}
    assert source_after(dumped) == {"count": 7}
    assert source_after(dumped | {"proposals": {"count": 3}}) == {"count": 3}
    assert source_after(dumped | {"proposals": {}}) is None
    assert source_after(dumped | {"proposals": {"count": 3}}, proposals={"size": 48}) is None


def test_a_store_is_needed_only_if_nothing_else_makes_proposals():
    assert source_after({"proposals": {"store": "a.gbdp"}})["store"] == "a.gbdp"
    assert source_after({"proposals": {"store": "a.gbdp", "method": "selective_search"}})["store"] is None


@pytest.mark.parametrize("more", [{}, {"method": "rpn"}, {"store": "a.gbdp"}])
def test_a_checkpoint_cannot_name_a_config_to_run(more):
    with pytest.raises(GBDError, match=r"a\.pth: .*proposals.config=rpn.py proposals.checkpoint=rpn.pth"):
        source_after({"proposals": {"config": "rpn.py", "checkpoint": "rpn.pth", **more}})


def test_an_entry_of_another_type_is_named():
    with pytest.raises(GBDError, match=r"a\.pth: expected a dictionary"):
        source_after({"proposals": "a.gbdp"})


def test_the_migration_reads_what_mmengine_dumps():
    entry = {"store": ["a.gbdp", "b.gbdp"], "size": 48, "ignore_orientation": True}
    assert migrate_dumped_config(Config({"model": {"proposals": 1}, "proposals": entry}).pretty_text) == entry


@pytest.mark.parametrize("text", ["", "proposals = None", "proposals = dict(count=int('1'))", "a = <class 'A'>"])
def test_the_migration_finds_nothing_in_other_text(text):
    assert migrate_dumped_config(text) == {}
