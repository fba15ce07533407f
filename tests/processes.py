"""Processes that have their imports done, for tests that need a process of its own but not a cold one.

They are forked from a server that has only imported. This process cannot be forked, because OpenMP has run in it.
"""

import importlib
import multiprocessing
import os
import sys
import tempfile
from contextlib import contextmanager
from multiprocessing import forkserver
from pathlib import Path

import pytest

PRELOADED = ["mmdet_gbd.all", "mmdet_gbd.apis.runs", "tests.shortcuts", "timm", "pytest"]


@contextmanager
def warm_context():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
        patch.setenv("OMP_NUM_THREADS", "1")  # Neither OpenMP's threads nor CUDA survive a fork.
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        forkserver.ensure_running()
    yield context
    forkserver._forkserver._stop()  # Unless it is waited for, `time` leaves out the server and its children.


def run_mains(context, module, arguments, environments=({},)):
    """Call `module.main(arguments)` in a process for each environment, all at once. Gives each (status, output)."""
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, str(number)) for number in range(len(environments))]
        processes = [
            context.Process(target=_run_main, args=(module, [*map(str, arguments)], os.environ | added, log))
            for added, log in zip(environments, logs, strict=True)
        ]
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join(600)
            return [(process.exitcode, log.read_text()) for process, log in zip(processes, logs, strict=True)]
        finally:
            for process in processes:
                if process.is_alive():
                    process.kill()


def _run_main(module, arguments, environment, log):
    os.environ.clear()
    os.environ.update(environment)
    with log.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.exit(int(importlib.import_module(module).main(arguments)))
