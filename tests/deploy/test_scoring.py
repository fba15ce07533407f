import json
from pathlib import Path

import cv2
import pytest

from mmdet_gbd.apis.runs import evaluate_file
from tests.deploy.graphs import bright_graph, lamp, save


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    """Three lamps, of which the last is not lit."""
    monkeypatch.chdir(tmp_path)
    Path("data/val").mkdir(parents=True)
    images, objects = [], []
    for number, x in enumerate((10, 150, 60), start=1):
        cv2.imwrite(f"data/val/{number}.png", lamp((x, 20, x + 12, 32), 130, 240) * (number < 3))
        images.append({"id": number, "file_name": f"{number}.png"})
        outline = [[x, 20, x + 6, 20, x + 12, 20, x + 12, 32, x, 32, x, 26]]
        objects.append(dict(id=number, image_id=number, category_id=1, bbox=[x, 20, 12, 12], segmentation=outline))
    content = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "lamp"}]}
    Path("data/val.json").write_text(json.dumps(content))


TWO_OF_THREE = pytest.approx(67 / 101, abs=1e-3)


def test_the_command_writes_the_report_for_the_classes_that_the_data_has(cli):
    status, out, err = cli("test", "--weights", save(bright_graph()), "--data", "data", "--show-dir", "drawn")
    assert status == 0, err
    report = json.loads(Path("work_dirs/data_test/report.json").read_text())
    assert report["metrics"]["coco/bbox_mAP"] == TWO_OF_THREE and report["analysis"]["detections"] == 2
    assert report["checkpoint"] == "model.onnx" and "model.onnx" in Path("work_dirs/data_test/report.html").read_text()
    assert "knows 1 of the data's 1 classes" in out
    assert len(list(Path("work_dirs").rglob("drawn/*.png"))) == 3


@pytest.mark.parametrize("tile", [0, 64])
def test_the_function_scores_masks_too_and_leaves_nothing(tile):
    scores = evaluate_file(save(bright_graph(masks=True, tile=tile)), "data")
    assert scores["coco/bbox_mAP"] == scores["coco/segm_mAP"] == TWO_OF_THREE
    assert sorted(path.name for path in Path().iterdir()) == ["data", "model.onnx"]


def test_a_config_gives_its_metric(cli):
    status, out, err = cli("test", "fast_rcnn_gbd_r18_voc07", save(bright_graph()), "--data", "data")
    assert status == 0, err
    assert "pascal_voc/mAP: 0.6667" in out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tta", "--amp"], "leave out --amp and --tta"),
        (["--device", "cuda"], "runs on the CPU"),
        (["--cfg-options", "model.test_cfg.rcnn.score_thr=0"], "leave out --cfg-options model.test_cfg"),
        ([], "made for other classes"),
    ],
)
def test_what_cannot_be_scored(cli, options, message):
    status, _, err = cli("test", save(bright_graph(classes=("cat", "dog"))), "--data", "data", *options)
    assert status == 1 and "error: model.onnx: " in err and message in err
