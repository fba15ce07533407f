import subprocess
import sys
from pathlib import Path

import pytest

from tests.placement.simulated_gpu import obstacle


@pytest.mark.skipif(obstacle() is not None, reason=f"no simulated GPU: {obstacle()}")
def test_no_tensor_is_on_the_wrong_device(tmp_path):
    cases = Path(__file__).with_name("on_simulated_gpu.py")
    options = ["-q", "--tb=short", "--show-capture=no", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'runs'}"]
    command = [sys.executable, "-m", "pytest", cases, *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert result.returncode == 0, result.stdout[-10_000:] + result.stderr[-3000:]
