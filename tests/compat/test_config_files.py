import os
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from mmengine.config import Config

from mmdet_gbd import GBDError
from mmdet_gbd.compat.config_files import LiteralConfig, read_config

PIECES = ["{", "}", "{{", "}}", "$HOME:x", "_base_.x", " fileDirname ", "\\", "'", '"', "猫"]


@pytest.mark.parametrize("suffix", ["py", "json", "yaml"])
@given(names=st.lists(st.lists(st.sampled_from(PIECES)).map("".join), min_size=1, max_size=3))
@example(names=["{{$HOME:x}}", "{{_base_.x}}", "{{{ fileDirname }}}", "\\{{$HOME:x}}"])
def test_a_dump_reads_back_as_it_was(suffix, names, tmp_path_factory):
    path, content = tmp_path_factory.getbasetemp() / f"dump.{suffix}", {"data": {"classes": names, "count": 2}}
    LiteralConfig.copy_of(Config(content)).dump(path)
    assert Config.fromfile(path).to_dict() == content


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("base.py").write_text("import os\nroot = os.path.join('a', 'b')")
    Path("newer.py").write_text("from mmengine.config import read_base\nwith read_base():\n    from .plain import *")
    Path("plain.py").write_text("size = 3")

    def read(text):
        Path("config.py").write_text(text)
        return read_config("config.py")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "import os\n_base_ = 'plain.py'\nroot = os.path.join('a', 'b')",
        "from pathlib import Path\nfrom math import ceil\n_base_ = 'plain.py'\nroot = str(Path('a', 'b'))",
        "_base_ = ['base.py', 'plain.py']",
        "import os\nsize, root = 3, os.path.join('a', 'b')",
    ],
)
def test_a_config_may_import(text, read):
    assert read(text).to_dict() == {"size": 3, "root": os.path.join("a", "b")}


def test_the_newer_syntax_still_loads(read):
    assert read_config("newer.py").size == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("from mmdet_gbd import config_path\n_base_ = config_path('gbd/x.py')", "__import__"),
        ("_base_ = 'newer.py'", "newer.py has MMEngine's newer syntax"),
        ("size = (", "SyntaxError"),
    ],
)
def test_one_that_cannot_load_says_why(text, message, read):
    with pytest.raises(GBDError, match=f"^config.py: cannot be read as a config: .*{message}"):
        read(text)
