import json
import zlib
from pathlib import Path
from xml.sax.saxutils import escape

import mmdet
import numpy as np
import pytest
from PIL import Image

from mmdet_gbd.apis.config import load_config


class Files:
    """Writes small datasets. Every picture is 64x48, looks unlike the others and holds a dog and a cat."""

    CLASSES = ("dog", "cat")
    BOXES = ([10, 5, 30, 25], [32, 20, 60, 44])

    def picture(self, path, mode="RGB", size=(64, 48), **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        colours = np.random.default_rng(zlib.crc32(str(path.parts[-3:]).encode())).integers(0, 256, (6, 8, 3), np.uint8)
        Image.fromarray(colours).resize(size).convert(mode).save(path, **options)
        return path

    def text(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def xml(self, filename="a.jpg", names=CLASSES, boxes=BOXES):
        objects = "".join(
            f"<object><name>{escape(name)}</name><difficult>0</difficult><bndbox><xmin>{x1 + 1}</xmin>"
            f"<ymin>{y1 + 1}</ymin><xmax>{x2 + 1}</xmax><ymax>{y2 + 1}</ymax></bndbox></object>"
            for name, (x1, y1, x2, y2) in zip(names, boxes, strict=True)
        )
        size = "<size><width>64</width><height>48</height></size>"
        return f"<annotation><filename>{escape(filename)}</filename>{size}{objects}</annotation>"

    def coco(self, filenames=("a.jpg",), names=CLASSES):
        images = [dict(id=i + 1, file_name=name, width=64, height=48) for i, name in enumerate(filenames)]
        annotations = [
            dict(image_id=image["id"], category_id=label + 1, bbox=[x1, y1, x2 - x1, y2 - y1], area=400, iscrowd=0)
            for image in images
            for label, (x1, y1, x2, y2) in enumerate(self.BOXES)
        ]
        return dict(
            images=images,
            annotations=[dict(one, id=i + 1) for i, one in enumerate(annotations)],
            categories=[dict(id=i + 1, name=name) for i, name in enumerate(names)],
        )

    def coco_split(self, ann_file, image_folder, stems, names=CLASSES):
        for stem in stems:
            self.picture(image_folder / f"{stem}.jpg")
        return self.text(ann_file, json.dumps(self.coco([f"{stem}.jpg" for stem in stems], names)))

    def voc_split(self, xml_folder, image_folder, stems, image_list=None, names=CLASSES):
        for stem in stems:
            self.picture(image_folder / f"{stem}.jpg")
            self.text(xml_folder / f"{stem}.xml", self.xml(f"{stem}.jpg", names))
        if image_list:
            self.text(image_list, "\n".join(stems))


@pytest.fixture(scope="session")
def files():
    return Files()


@pytest.fixture(scope="session")
def stock():
    """Load one of MMDetection's own configs, by a short name."""
    root = Path(mmdet.__file__).parent / ".mim" / "configs"
    paths = {
        "voc": "pascal_voc/faster-rcnn_r50_fpn_1x_voc0712.py",
        "coco": "retinanet/retinanet_r18_fpn_1x_coco.py",
        "cascade mask": "cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py",
        "fast": "fast_rcnn/fast-rcnn_r50_fpn_1x_coco.py",
        "yolox": "yolox/yolox_s_8xb8-300e_coco.py",
    }
    loaded = {}

    def load(name, data=None, options=None):
        if name not in loaded:
            loaded[name] = load_config(root / paths[name])
        return load_config(loaded[name], options, data)

    return load
