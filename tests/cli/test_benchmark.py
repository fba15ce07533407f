"""The figures that do not depend on the clock."""

import pytest

from mmdet_gbd import config_path
from mmdet_gbd.benchmark import measure

QUICK = ("--repeats", "1")


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(measure, "_SHORTEST_SAMPLE", 1e-3)


def rows(result):
    status, out, err = result
    assert status == 0, err
    table = [[cell.strip() for cell in line.split("|")[1:-1]] for line in out.splitlines() if line.startswith("| ")]
    return {row[0]: dict(zip(table[0], row, strict=True)) for row in table[1:]}


def test_the_blocks_flops_and_memory_are_counted(cli):
    table = rows(cli("benchmark", "--channels", 64, "--size", 7, "--regions", 100, *QUICK))
    assert list(table) == ["plain", "ours"]
    for row in table.values():
        assert float(row["GFLOP"]) == pytest.approx(2 * 28 * 9 * 64**2 * 49 * 100 / 1e9, abs=0.06)
        assert 0.02 <= float(row["peak GB"]) < 0.2


def test_screening_is_reported_apart(cli):
    options = ("--image-size", 64, 64, "--regions", 400, "--screen-share", 0.25)
    table = rows(cli("benchmark", config_path("demo/fast_rcnn_gbd.py"), *options, *QUICK))
    assert list(table) == ["plain", "ours, no screening", "ours"]
    assert 0.25 < float(table["ours"]["GFLOP"]) / float(table["ours, no screening"]["GFLOP"]) < 0.35


def test_a_training_step_in_mixed_precision(cli, fast_bfloat16):
    table = rows(
        cli("benchmark", config_path("demo/fast_rcnn_gbd.py"), "--train", "--amp", "--image-size", 64, 64, *QUICK)
    )
    assert {name: row["type"] for name, row in table.items()} == {"plain": "float32", "ours": "bfloat16"}


def test_a_drop_in_is_compared_with_its_stock_model(cli):
    options = ("--against", "stock", "--image-size", 64, 64, "--regions", 20)
    table = rows(cli("benchmark", "faster_rcnn_gbd_drop_in_r18_voc07", *options, *QUICK))
    assert float(table["stock"]["GFLOP"]) < float(table["ours"]["GFLOP"])
