"""An exported detector in 8-bit integers, by ONNX Runtime's quantiser. What is decided here is which layers."""

import copy
import logging
import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_dynamic, quantize_static

from mmdet_gbd.deploy.onnx_file import INPUT
from mmdet_gbd.deploy.onnx_network import open_session

# Without VNNI, x86 adds pairs of products in 16 bits, which weights of the full 8 bits can overflow.
_WEIGHTS: dict[str, Any] = {"per_channel": True, "reduce_range": True, "weight_type": QuantType.QInt8}
_FEWEST_WEIGHTS = 100_000  # Smaller layers, such as those that give scores and boxes, take no time worth saving.
_ONE_IN = 8  # Of this many linear layers, one stays in float32.
_BETWEEN_CONVOLUTIONS = ("Relu", "MaxPool", "Add")


def quantise(model: onnx.ModelProto, pictures: Sequence[np.ndarray], convolutions: bool) -> onnx.ModelProto:
    """A copy with its large linear layers in int8. Their inputs' ranges are found anew for each picture.

    Args:
        pictures: show which linear layers had better stay as they are.
        convolutions: the backbone's too. Their ranges are fixed from `pictures`, which must be like those to come.
    """
    layers = _linear_layers(model)
    spikes = _spikiness(model, layers, pictures)
    names = sorted(spikes, key=spikes.__getitem__, reverse=True)[len(layers) // _ONE_IN :]
    result = copy.deepcopy(model)  # The quantiser changes what it is given.
    with tempfile.TemporaryDirectory() as folder, _without_advice():
        path = Path(folder, "model.onnx")
        if convolutions and (nodes := _backbone_convolutions(model)):
            kinds = {"op_types_to_quantize": ["Conv", *_BETWEEN_CONVOLUTIONS], "activation_type": QuantType.QUInt8}
            quantize_static(result, path, _Pictures(pictures), nodes_to_quantize=nodes, **kinds, **_WEIGHTS)
            result = onnx.load(path)
        if names:
            names += [f"{name}_MatMul" for name in names]  # As it renames each Gemm
            quantize_dynamic(result, path, ["MatMul"], nodes_to_quantize=names, **_WEIGHTS)
            result = onnx.load(path)
    onnx.helper.set_model_props(result, {entry.key: entry.value for entry in model.metadata_props})
    return result


def _linear_layers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    large = {weights.name for weights in model.graph.initializer if math.prod(weights.dims) >= _FEWEST_WEIGHTS}
    return [node for node in model.graph.node if node.op_type in ("MatMul", "Gemm") and node.input[1] in large]


def _spikiness(
    model: onnx.ModelProto, layers: list[onnx.NodeProto], pictures: Sequence[np.ndarray]
) -> dict[str, float]:
    """By layer, how many times its input's largest value is a usual channel's.

    All of an input shares 256 steps, so a transformer's few huge activations leave the others almost none.
    """
    spikes = {layer.name: 0.0 for layer in layers}
    if len(layers) < _ONE_IN:
        return spikes
    probed, inputs = copy.deepcopy(model), [layer.input[0] for layer in layers]
    probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(inputs))
    session = open_session(probed.SerializeToString())
    for picture in pictures:
        for name, values in zip(spikes, session.run(inputs, {INPUT: picture}), strict=True):
            if values.any():
                usual = np.sqrt(np.square(values.reshape(-1, values.shape[-1])).mean(axis=0)).mean()
                spikes[name] += float(np.abs(values).max() / usual) / len(pictures)
    return spikes


def _backbone_convolutions(model: onnx.ModelProto) -> list[str]:
    """With the nodes between them, so that the maps stay integers. A transformer's patch embedding is left out."""
    names: list[str] = []
    maps: set[str] = set()
    for node in model.graph.node:
        is_convolution = node.op_type == "Conv" and "/backbone/" in node.name and "/patch_embed/" not in node.name
        if is_convolution or (node.op_type in _BETWEEN_CONVOLUTIONS and maps.issuperset(node.input)):
            names.append(node.name)
            maps.update(node.output)
    return names


class _Pictures(CalibrationDataReader):
    def __init__(self, pictures: Sequence[np.ndarray]) -> None:
        self._feeds = ({INPUT: picture} for picture in pictures)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


@contextmanager
def _without_advice() -> Iterator[None]:
    """The quantiser logs advice for its own callers, and warns of empty tensors in layers that it leaves alone."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with np.errstate(invalid="ignore"):
            yield
    finally:
        logging.disable(before)
