"""Reading an exported detector, which may come from a stranger. It needs no PyTorch."""

import importlib
from pathlib import Path
from typing import Any, NamedTuple

from mmdet_gbd.compat.stack import PIP
from mmdet_gbd.deploy.description import Description
from mmdet_gbd.errors import GBDError, describe

INPUT = "image"
OUTPUTS = ("boxes", "scores", "labels", "masks")  # The last only from a model with a mask head


class OnnxFile(NamedTuple):
    """`content` has been checked, so it is what must be run: the file may have changed since."""

    content: bytes
    description: Description
    has_masks: bool


def require_onnx(task: str) -> None:
    try:
        for package in ("onnxruntime", "onnx"):
            importlib.import_module(package)
    except ImportError as error:
        raise GBDError(
            f"{task} needs onnx and onnxruntime: {describe(error)}. Run: {PIP} install onnx onnxruntime"
        ) from error


def read_onnx(name: str) -> OnnxFile:
    """Refuses all but a whole detector that `export` wrote, with everything that it needs inside the one file."""
    if "://" in name:
        raise GBDError(f"{name}: an exported detector is not read from a URL. Download it, and name the file.")
    require_onnx(f"{name}: running it")
    import onnx

    try:
        content = Path(name).expanduser().read_bytes()
    except OSError as error:
        raise GBDError(f"{name}: cannot be read: {error.strerror}.") from error
    try:
        model = onnx.load_model_from_string(content)
    except Exception as error:  # Each of protobuf's parsers has its own errors.
        raise GBDError(f"{name}: cannot be loaded: it is cut short, damaged or not an ONNX file.") from error
    if not model.graph.node:
        raise GBDError(f"{name}: cannot be loaded: it holds no ONNX graph.")
    if _has_external_data(model):
        raise GBDError(f"{name}: it takes data from other files, which a detector that `export` wrote never does.")

    inputs, outputs = (tuple(one.name for one in side) for side in (model.graph.input, model.graph.output))
    if inputs == (INPUT, "boxes"):
        raise GBDError(
            f"{name}: this graph scores boxes that it is given, and finds none itself. Export a whole detector, which "
            "needs a model with an RPN."
        )
    description = Description.from_metadata({entry.key: entry.value for entry in model.metadata_props}, name)
    if inputs != (INPUT,) or set(outputs) not in ({*OUTPUTS}, {*OUTPUTS[:3]}):
        raise GBDError(
            f"{name}: expected a graph from `{INPUT}` to {', '.join(OUTPUTS[:3])}, got one from {inputs!s:.100} to "
            f"{outputs!s:.100}."
        )
    return OnnxFile(content, description, "masks" in outputs)


def _has_external_data(model: Any) -> bool:
    """Tensors are also in attributes, subgraphs, functions and sparse tensors, so every message is visited."""
    import onnx

    pending = [model]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):
            if message.data_location == onnx.TensorProto.EXTERNAL or message.external_data:
                return True
        elif not isinstance(message, onnx.ValueInfoProto):  # Only shapes, of which there are many
            for field, value in message.ListFields():
                if field.message_type:
                    pending += [value] if hasattr(value, "ListFields") else value
    return False
