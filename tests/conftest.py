from tests.startup import sitecustomize

# isort: split
import gc
import logging
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import mmdet_gbd
from mmdet_gbd.cli import main
from tests import processes, shortcuts  # noqa: F401
from tests.helpers import DEMO

mmdet_gbd.register_all()
logging.raiseExceptions = False  # MMEngine's loggers outlive the captured streams of earlier tests.
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # MMEngine collects garbage for each dataset that it builds, which would walk every imported module.


def pytest_runtest_logfinish():
    gc.collect()
    gc.freeze()  # Likewise for what this test imported, and for its loggers and message hubs, which MMEngine keeps


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GBD_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYTHONPATH", str(Path(sitecustomize.__file__).parent), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def warm():
    """A multiprocessing context whose processes need not import MMDetection."""
    with processes.warm_context() as context:
        yield context


@pytest.fixture(autouse=True)
def _seeded_in_mmdet_scope():
    from mmengine.registry import init_default_scope

    init_default_scope("mmdet")
    torch.manual_seed(0)


@pytest.fixture(
    params=[
        pytest.param("cpu", marks=pytest.mark.on_device),
        pytest.param(
            "cuda", marks=[pytest.mark.on_device, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
        ),
    ]
)
def device(request):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield torch.device(request.param)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public test data, which is not part of the repository."""
    if not os.environ.get("GBD_TEST_DATA"):
        pytest.skip("GBD_TEST_DATA is not set")
    return Path(os.environ["GBD_TEST_DATA"]).resolve()


@pytest.fixture
def cli(capsys):
    """Run `mmdet-gbd` in this process; gives (exit status, standard output, standard error)."""

    def run(*args):
        capsys.readouterr()
        status = main([str(arg) for arg in args])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def fast_bfloat16():
    from mmdet_gbd.engine.devices import choose_device, choose_precision

    if choose_precision(choose_device(), amp=True) != torch.bfloat16:
        pytest.skip("this device has no bfloat16")


@pytest.fixture
def demo_config(tmp_path, monkeypatch):
    """The demo's GBD config, cut to one epoch of eight generated images, in a folder that is the current one."""
    from mmdet_gbd.datasets.demo import write_demo_data

    monkeypatch.chdir(tmp_path)
    write_demo_data(tmp_path / "work_dirs/demo/data", train=8, val=5)
    path = tmp_path / "tiny.py"
    path.write_text(
        f"_base_ = {DEMO!r}\n"
        "train_cfg = dict(max_epochs=1)\n"
        "param_scheduler = []\n"
        "default_hooks = dict(logger=dict(interval=1))\n"
    )
    return path
