"""Small hand-built graphs with the inputs and outputs of an exported detector."""

import numpy as np
import pytest

from mmdet_gbd.deploy.description import Description

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

# The box around the pixels whose green is over 127 scores 0.9. The whole picture follows, with 0.1.
_BRIGHT = """
<ir_version: 8, opset_import: ["" : 17]>
bright (uint8[H, W, 3] image) => (float[N, 4] boxes, float[N] scores, int64[N] labels{masks})
<int64 green = {{1}}, float level = {{127}}, float[2] both = {{0.9, 0.1}}, int64[2] classes = {{{labels}}},
 int64[2] swap = {{1, 0}}, float[2] zeros = {{0, 0}}, float one = {{1}}, int64[1] first = {{0}}>
{{
    values = Cast <to = 1> (image)
    plane = Gather <axis = 2> (values, green)
    lit = Greater(plane, level)
    yx = NonZero(lit)
    xy = Gather(yx, swap)
    places = Cast <to = 1> (xy)
    low = ReduceMin <axes = [1], keepdims = 0> (places)
    last = ReduceMax <axes = [1], keepdims = 0> (places)
    high = Add(last, one)
    shape = Shape(plane)
    sides = Gather(shape, swap)
    size = Cast <to = 1> (sides)
    flat = Concat <axis = 0> (low, high, zeros, size)
    layout = Constant <value = int64[2] {{2, 4}}> ()
    all_boxes = Reshape(flat, layout)
    count = Shape <start = 1> (yx)
    found = Cast <to = 9> (count)
    kept = Concat <axis = 0> (found, found)
    boxes = Compress <axis = 0> (all_boxes, kept)
    scores = Compress <axis = 0> (both, kept)
    labels = Compress <axis = 0> (classes, kept)
    layer = Unsqueeze(lit, first)
    rest = Not(layer)
    layers = Concat <axis = 0> (layer, rest)
    masks = Compress <axis = 0> (layers, kept)
}}
"""


def bright_graph(masks=False, labels="1, 0", **about):
    """A detector of the one bright patch in a picture, which finds nothing in a dark one."""
    model = onnx.parser.parse_model(_BRIGHT.format(masks=", bool[N, H, W] masks" * masks, labels=labels))
    description = Description(**{"classes": ("wall", "lamp"), "input_size": (96, 64), **about})
    onnx.helper.set_model_props(model, description.to_metadata())
    return model


def save(model, path="model.onnx"):
    with open(path, "wb") as file:
        file.write(model.SerializeToString())
    return str(path)


def lamp(box=(10, 20, 40, 36), height=48, width=80):
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[box[1] : box[3], box[0] : box[2]] = 255
    return pixels
