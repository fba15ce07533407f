import importlib.util
import subprocess
import sys

import pytest

from mmdet_gbd import GBDError
from mmdet_gbd.compat import stack


def test_a_missing_mmcv_gives_the_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "mmcv" else object())
    with pytest.raises(GBDError, match=r"Not installed: mmcv. Run: .* -m pip install mmcv-lite==2.1.0$"):
        stack._require_packages()


def test_help_imports_nothing_heavy():
    program = (
        "import sys, contextlib; from mmdet_gbd.cli import main\n"
        "with contextlib.suppress(SystemExit): main(['--help'])\n"
        "print(sorted({'torch', 'numpy', 'mmengine'} & set(sys.modules)))"
    )
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "train" in output
    assert output.endswith("[]\n")
