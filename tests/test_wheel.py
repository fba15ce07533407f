"""The package as a downstream project gets it."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

CHILD = """
_base_ = __import__('mmdet_gbd').config_path('gbd/fast_rcnn_gbd_bninception_coco.py')
custom_imports = dict(imports=['json'])
model = dict(roi_head=dict(bbox_head=dict(num_classes=3, block=dict(inner_channels=8))))
"""
PROGRAM = """
from mmengine.config import Config
cfg = Config.fromfile('child.py')
from mmdet.registry import MODELS
from mmengine.registry import init_default_scope
import mmdet_gbd
init_default_scope(cfg.default_scope)
print(mmdet_gbd.config_path('gbd/fast_rcnn_gbd_bninception_coco.py'))
print(MODELS.build(cfg.model).roi_head.bbox_head.fc_cls.out_features)
print(Config.fromfile('scheme.py').model.type)
from mmengine import load
from mmdet_gbd.files import CONFIG_ROOT, shipped_weights
(metafile,) = load(CONFIG_ROOT.parent / 'model-index.yml')['Import']
print(shipped_weights(load(CONFIG_ROOT.parent / metafile)['Models'][0]['Weights']))
"""


def test_configs_are_inherited_from_a_wheel_in_a_cold_process(tmp_path):
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder(str(Path(__file__).parents[1]))
    (wheel,) = builder.build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    metadata = next((tmp_path / "site").glob("*.dist-info/METADATA")).read_text().splitlines()
    assert all("extra ==" in line for line in metadata if line.startswith("Requires-Dist: mm"))
    assert (tmp_path / "site/mmdet_gbd/evaluation/report/templates/page.html").is_file()

    (tmp_path / "child.py").write_text(CHILD)
    (tmp_path / "scheme.py").write_text("_base_ = 'mmdet_gbd::gbd/mask_rcnn_gbd_r50_fpn_coco.py'")
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), os.environ["PYTHONPATH"]])}
    result = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    path, logits, kind, weights = result.stdout.splitlines()[-4:]
    assert Path(path).is_relative_to(tmp_path / "site")
    assert Path(weights).is_relative_to(tmp_path / "site")
    assert (logits, kind) == ("4", "MaskRCNN")
