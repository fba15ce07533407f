import json

import cv2
import numpy as np
import pytest
from mmengine.config import Config

from mmdet_gbd.proposals.prepare import list_images


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GBD_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def cfg(tmp_path):
    """Twelve 96x64 pictures, each of one white rectangle, which is its object."""
    (tmp_path / "data/images").mkdir(parents=True)
    images, annotations = [], []
    for n in range(12):
        x, y, width, height = 40 + n, 6 + n, 36, 20
        pixels = np.full((64, 96, 3), 30, np.uint8)
        pixels[y : y + height, x : x + width] = 255
        cv2.imwrite(str(tmp_path / f"data/images/im{n}.png"), pixels)
        images.append(dict(id=100 + n, file_name=f"im{n}.png", width=96, height=64))
        annotations.append(dict(id=n, image_id=100 + n, category_id=1, bbox=[x, y, width, height], area=720))
    content = dict(images=images, annotations=annotations, categories=[dict(id=1, name="box")])
    (tmp_path / "data/a.json").write_text(json.dumps(content))
    dataset = dict(
        type="CocoDataset",
        data_root=str(tmp_path / "data"),
        ann_file="a.json",
        data_prefix=dict(img="images"),
        metainfo=dict(classes=["box"]),
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations"),
            dict(type="Resize", scale_factor=2.0),
            dict(type="AddProposals"),
            dict(type="PackDetInputs"),
        ],
    )
    return Config(dict(train_dataloader=dict(dataset=dataset)))


@pytest.fixture
def images(cfg):
    return list_images(cfg.train_dataloader.dataset)


@pytest.fixture
def objects(images):
    """Each image's path and its (1, 4) object."""
    return {image["img_path"]: np.array([image["instances"][0]["bbox"]], np.float32) for image in images}
