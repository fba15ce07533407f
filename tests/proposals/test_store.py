from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmdet_gbd import GBDError
from mmdet_gbd.proposals import MAX_PROPOSALS, write_store
from mmdet_gbd.proposals.store import ProposalStore, file_key, write_entries

VERSION_1 = Path(__file__).parent / "data/version1.gbdp"


def test_version_1_still_opens(tmp_path):
    store = ProposalStore(VERSION_1)
    for content, boxes in ((b"first", [[1, 2, 30, 40.5], [0, 0, 8, 8]]), (b"second", [])):
        (tmp_path / "image").write_bytes(content)
        assert store.get(file_key(tmp_path / "image")).tolist() == boxes


@given(st.dictionaries(st.integers(0, 2**64 - 1), st.integers(0, 5)), st.integers(0, 2**64 - 1))
def test_round_trip(tmp_path_factory, counts, other):
    path = tmp_path_factory.getbasetemp() / "round-trip.gbdp"
    entries = {key: np.arange(4.0 * count).reshape(-1, 4) + key % 99 for key, count in counts.items()}
    write_entries(path, entries.items())
    store = ProposalStore(path)
    assert len(store) == len(entries)
    assert all(np.array_equal(store.get(key), boxes) for key, boxes in entries.items())
    assert (store.get(other) is None) == (other not in entries)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "not a proposal store"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:8] + b"\3" + data[9:], "has version 3"),
        (lambda data: data[:-1] + b"\7", "index is damaged"),
    ],
)
def test_damage_is_named(tmp_path, damage, cause):
    (tmp_path / "a.gbdp").write_bytes(damage(VERSION_1.read_bytes()))
    with pytest.raises(GBDError, match=f"a.gbdp: .*{cause}"):
        ProposalStore(tmp_path / "a.gbdp")


def test_no_changed_byte_goes_unnoticed(tmp_path):
    write_entries(tmp_path / "whole", [(5, np.ones((2, 4))), (9, np.ones((0, 4))), (7, np.zeros((1, 4)))])
    whole = (tmp_path / "whole").read_bytes()
    for at, byte in enumerate(whole):
        (path := tmp_path / f"{at}.gbdp").write_bytes(whole[:at] + bytes([byte ^ 3]) + whole[at + 1 :])
        with pytest.raises(GBDError, match=path.name):
            list(ProposalStore(path).items())


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [(np.ones((MAX_PROPOSALS + 1, 4)), "limit is 100,000"), ([[0, 0, np.nan, 1]], "NaN"), ([1, 2, 3, 4], "shape")],
)
def test_bad_boxes_leave_the_old_store(tmp_path, boxes, cause):
    write_store(tmp_path / "a.gbdp", {__file__: [[0, 0, 1, 1, 0.1], [0, 0, 2, 2, 0.9]]})
    with pytest.raises(GBDError, match=cause):
        write_store(tmp_path / "a.gbdp", {__file__: boxes})
    assert ProposalStore(tmp_path / "a.gbdp").get(file_key(__file__)).tolist() == [[0, 0, 2, 2], [0, 0, 1, 1]]
