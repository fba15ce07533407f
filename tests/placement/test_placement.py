from pathlib import Path

import pytest

from tests.placement.simulated_gpu import obstacle
from tests.processes import run_mains


@pytest.mark.skipif(obstacle() is not None, reason=f"no simulated GPU: {obstacle()}")
def test_no_tensor_is_on_the_wrong_device(warm, tmp_path):
    cases = Path(__file__).with_name("on_simulated_gpu.py")
    options = ["-q", "--tb=short", "--show-capture=no", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'runs'}"]
    ((status, output),) = run_mains(warm, "pytest", [cases, *options])
    assert status == 0, output[-10_000:]
