import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import joblib
import numpy as np
import pytest
from pycocotools import mask as rle

from mmdet_gbd import GBDError
from mmdet_gbd.apis.inference import Detector
from mmdet_gbd.deploy.description import KEY
from mmdet_gbd.deploy.onnx_network import thread_count
from mmdet_gbd.inference.media import video_writer
from tests.deploy.graphs import bright_graph, lamp, onnx, save


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("photo.png", lamp())


def test_detections_names_and_thresholds():
    detector = Detector(weights=save(bright_graph()))
    found = detector("photo.png")
    assert (found.names, found.boxes.tolist(), found.masks) == (["lamp"], [[10, 20, 40, 36]], None)
    assert detector(lamp()[..., 0], 0.1).names == ["lamp", "wall"]
    assert detector(lamp() * 0).boxes.shape == (0, 4)
    assert len(Detector(save(bright_graph(score_thr=0.05)))("photo.png")) == 2


def test_tiles_are_the_files_own_unless_others_are_asked_for():
    save(bright_graph(tile=48))
    assert [Detector("model.onnx", tile=tile).tile for tile in (None, True, 0, 100)] == [48, 48, 0, 100]
    assert Detector("model.onnx")(lamp((200, 90, 205, 96), 130, 240)).boxes.tolist() == [[200, 90, 205, 96]]
    assert Detector(save(bright_graph()), tile=True).tile == 64


def test_detect_loads_no_pytorch_for_pictures_videos_tiles_and_masks():
    large = lamp((200, 90, 210, 96), 130, 240)
    cv2.imwrite("large.tiff", large)
    with video_writer(Path("clip.mp4"), 25) as append:
        append(lamp())
    program = (
        "import sys; from mmdet_gbd.cli import main\n"
        "status = main('detect photo.png large.tiff clip.mp4 --weights model.onnx --out-dir out'.split())\n"
        "print(status, sorted({'torch', 'torchvision', 'mmengine', 'mmcv', 'mmdet'} & set(sys.modules)))"
    )
    save(bright_graph(masks=True, tile=80, input_size=(96, 80)))
    paths = os.pathsep.join([str(Path(__file__).parents[2]), os.environ["PYTHONPATH"]])
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, env=os.environ | {"PYTHONPATH": paths})
    assert run.stdout.split()[-2:] == [b"0", b"[]"], run.stderr
    small, tiled, frame = json.loads(Path("out/predictions.json").read_text())
    assert (small["bbox"], tiled["bbox"], frame["frame"]) == ([10, 20, 30, 16], [200, 90, 10, 6], 0)
    for entry, pixels in ((small, lamp()), (tiled, large)):
        np.testing.assert_array_equal(rle.decode(entry["segmentation"]), pixels[..., 0] > 0)
    assert cv2.imread("out/photo.detected.jpg")[28, 25].min() < 220  # The white lamp is tinted by its mask.
    assert Path("out/clip.detected.mp4").is_file()


def changed(change):
    model = bright_graph()
    change(model)
    return model.SerializeToString()


def given_boxes(model):
    model.graph.input.append(onnx.helper.make_tensor_value_info("boxes", onnx.TensorProto.FLOAT, ["R", 4]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no ONNX graph"),
        (b"not a model", "damaged or not an ONNX file"),
        (bright_graph().SerializeToString()[:500], "cut short"),
        (changed(lambda model: model.ClearField("metadata_props")), "not a detector that `mmdet-gbd export` wrote"),
        (changed(lambda model: onnx.helper.set_model_props(model, {KEY: '{"format": 2}'})), "a later mmdet-gbd"),
        (changed(given_boxes), "scores boxes that it is given"),
        (changed(lambda model: model.graph.output.pop()), "expected a graph from `image` to boxes, scores, labels"),
        (changed(lambda model: setattr(model.graph.node[0], "op_type", "Nothing")), "ONNX Runtime cannot load it"),
        (bright_graph(labels="2, 0").SerializeToString(), "none of its 2 classes"),
        (changed(lambda model: model.graph.initializer[2].float_data.__setitem__(0, np.nan)), "not finite"),
        (changed(lambda model: model.graph.initializer[0].int64_data.__setitem__(0, 7)), "fails on it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line(cli, content, message):
    Path("model.onnx").write_bytes(content)
    status, _, err = cli("detect", "photo.png", "--weights", "model.onnx")
    (line,) = (line for line in err.splitlines() if "error: " in line)
    assert status == 1 and "model.onnx" in line and message in line


@pytest.mark.parametrize("place", ["initializer", "constant", "subgraph", "function", "sparse"])
def test_a_file_that_names_another_is_refused(place):
    Path("other.bin").write_bytes(np.float32([0.9, 0.1]).tobytes())
    model, tensor = bright_graph(), onnx.TensorProto(name="taken", data_type=onnx.TensorProto.FLOAT, dims=[2])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="other.bin")
    constant = onnx.helper.make_node("Constant", [], ["taken"], value=tensor)
    branch = onnx.helper.make_graph([constant], "branch", [], [])
    parts, part = {
        "initializer": (model.graph.initializer, tensor),
        "constant": (model.graph.node, constant),
        "subgraph": (model.graph.node, onnx.helper.make_node("If", ["found"], ["out"], then_branch=branch)),
        "function": (model.functions, onnx.FunctionProto(node=[constant])),
        "sparse": (model.graph.sparse_initializer, onnx.SparseTensorProto(values=tensor)),
    }[place]
    parts.append(part)
    with pytest.raises(GBDError, match=r"model\.onnx: it takes data from other files"):
        Detector(save(model))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("detect photo.png --weights model.onnx --config a.py", "leave out a config"),
        ("detect photo.png --weights model.onnx --amp --cfg-options a=1", "leave out --amp and --cfg-options"),
        ("detect photo.png --weights model.onnx --device cuda", "runs on the CPU"),
        ("detect photo.png --weights gone.onnx", "gone.onnx: cannot be read: No such file"),
        ("detect photo.png --weights file://model.onnx", "not read from a URL"),
        ("explain photo.png --weights model.onnx", "only detects. For explain, name the weights"),
        ("export --weights model.onnx --out again.onnx", "only detects"),
    ],
)
def test_what_does_not_apply(cli, arguments, message):
    save(bright_graph())
    status, _, err = cli(*arguments.split())
    assert status == 1 and message in err


def test_given_boxes_need_the_pytorch_model():
    detector = Detector(save(bright_graph()))
    assert not hasattr(detector, "model")
    with pytest.raises(GBDError, match="For scoring given boxes"):
        detector.score("photo.png", [[0, 0, 5, 5]])


@pytest.mark.parametrize("package", ["onnx", "onnxruntime"])
def test_a_missing_package_gives_the_command(package, monkeypatch):
    save(bright_graph())
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(GBDError, match=r"pip install onnx onnxruntime$"):
        Detector("model.onnx")


@pytest.mark.parametrize(("asked", "count"), [("3", 3), ("2,1", 2), ("99", 8), ("", 4), ("0", 4), ("many", 4)])
def test_threads_follow_the_variable_or_else_the_cores(asked, count, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(joblib, "cpu_count", lambda only_physical_cores: 4)
    assert thread_count() == count
