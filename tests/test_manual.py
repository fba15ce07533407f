"""The manual's links, and the snippets that no other test runs."""

import re
from pathlib import Path

import pytest
from mmdet.registry import MODELS

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.files import shipped_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "configs/gbd/README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.is_file(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_components_example():
    names = {}
    exec(snippets("components.md")[0], names)
    assert names["contexts"].shape == (1, 4, 64, 7, 7)


def test_the_threshold_example():
    names = {}
    exec(snippets("report.md")[0], names)
    assert names["threshold"] == 0.6


def test_the_drop_in_lines_on_a_users_config(tmp_path):
    (tmp_path / "my_faster_rcnn.py").write_text(f"_base_ = {str(shipped_config('faster_rcnn_r18_voc07'))!r}")
    (tmp_path / "upgraded.py").write_text("".join(snippets("drop-in.md")))
    assert MODELS.build(load_config(tmp_path / "upgraded.py").model).roi_head.gbd.extractor.num_contexts == 4


def test_the_inheritance_example(tmp_path):
    (tmp_path / "child.py").write_text(snippets("training.md")[0])
    head = load_config(tmp_path / "child.py").model.roi_head.bbox_head
    assert (head.num_classes, head.block.type) == (3, "GatedBiDirectionalNeck")
