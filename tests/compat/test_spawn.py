"""Workers that start from a fresh interpreter, as they do on Windows, on macOS and from Python 3.14."""

import multiprocessing
import subprocess
import sys
from pathlib import Path

import pytest

from mmdet_gbd.compat.extension import has_compiled_mmcv

FRESH = sorted({"spawn", "forkserver"} & set(multiprocessing.get_all_start_methods()))
# Like a notebook or a package's `__main__`, a program given with -c is not run again by its children.
_PROGRAM = """
import multiprocessing, sys, mmdet_gbd
child = multiprocessing.get_context(sys.argv[1]).Process(target=exec, args=("import mmcv._ext",))
child.start()
child.join()
sys.exit(child.exitcode)
"""


@pytest.fixture
def _restored_start_method():
    usual = multiprocessing.get_start_method(allow_none=True)
    yield
    multiprocessing.set_start_method(usual, force=True)


@pytest.mark.skipif(has_compiled_mmcv(), reason="this MMCV has its own extension")
@pytest.mark.parametrize("method", FRESH)
def test_any_child_has_mmcvs_extension(method):
    result = subprocess.run([sys.executable, "-c", _PROGRAM, method], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-3000:]


@pytest.mark.filterwarnings("error:Multi-processing start method")
@pytest.mark.usefixtures("_restored_start_method")
def test_pythons_default_start_method_gives_way_to_the_configs_in_silence(cli, demo_config):
    multiprocessing.set_start_method(multiprocessing.get_all_start_methods()[0], force=True)
    status, _, err = cli("train", demo_config)
    assert status == 0, err


@pytest.mark.filterwarnings("ignore:Multi-processing start method")
@pytest.mark.usefixtures("_restored_start_method")
def test_a_spawned_worker_loads_a_stock_dataset(cli, demo_config):
    annotations = Path("work_dirs/demo/data/train.json")
    annotations.write_text(annotations.read_text().replace('"bbox"', '"area": 1, "bbox"'))  # CocoDataset wants one.
    options = [
        "env_cfg.mp_cfg.mp_start_method=spawn",
        "train_dataloader.num_workers=1",
        "train_dataloader.dataset.type=CocoDataset",
        *(f"val_{part}=None" for part in ("cfg", "dataloader", "evaluator")),
    ]
    status, out, err = cli("train", demo_config, "--cfg-options", *options)
    assert (status, "[1][2/2]" in out, multiprocessing.get_start_method()) == (0, True, "spawn"), err
