import importlib.metadata
import importlib.util
import subprocess
import sys

import pytest

from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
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


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("mmengine", "__version__ = '0.7.4'", r"mmengine 0.7.4 is too old: .* install mmengine==0.10.7$"),
        ("mmcv", "__version__ = '1.7.2'", r"mmcv 1.7.2 is too old: .* uninstall -y .*mmcv.* install mmcv-lite==2.1.0$"),
        ("mmcv", "raise ImportError('undefined symbol')", r"mmcv does not load: .*undefined symbol.*==2.1.0$"),
        ("mmdet", "assert 0, 'MMCV==2.2.0 is used but incompatible.'", r"MMCV==2.2.0 .* install mmcv-lite==2.1.0$"),
        ("mmdet", "assert 0, 'MMCV==2.1.0 is used but incompatible.'", r"MMCV==2.1.0 .* install mmdet==3.3.0$"),
    ],
)
def test_a_version_that_cannot_work_gives_the_command(name, source, message, tmp_path, monkeypatch):
    (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(importlib.metadata, "packages_distributions", lambda: {"mmcv": ["mmcv-full"]})
    with pytest.raises(GBDError, match=message):
        stack._require_versions()


def test_a_setuptools_without_pkg_resources_gives_the_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pkg_resources", None)
    assert load_config("faster_rcnn_gbd_r18_voc07").default_scope == "mmdet"  # Its `mmdet::` bases do without.
    (tmp_path / "child.py").write_text("_base_ = 'mmdet::_base_/no_such_file.py'")
    # As MMEngine's own does. The fork's needs no pkg_resources.
    monkeypatch.setattr("mmengine.config.config.get_installed_path", lambda _: importlib.import_module("pkg_resources"))
    with pytest.raises(GBDError, match=r'pkg_resources, which this setuptools lacks.*"setuptools>=68,<81"$'):
        load_config(tmp_path / "child.py")
