"""Training still learns. This takes minutes, so `.ci/run` asks for it by its marker."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.learning
def test_the_demo_learns_and_gbd_leads():
    result = subprocess.run(
        [sys.executable, Path(__file__).parents[1] / "tools/demo.py"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    baseline, gbd = map(float, re.findall(r"^Fast R-CNN.*? (\d\.\d+) ", result.stdout, re.MULTILINE))
    assert gbd >= 0.9
    assert baseline >= 0.35  # It finds the ears and has to guess their class, which scores about 0.5.
    assert gbd - baseline >= 0.3
