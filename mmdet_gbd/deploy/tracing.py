"""From a module to an ONNX model in standard operators."""

import inspect
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any
from unittest import mock

import onnx
import torch
from torch import Tensor, nn

from mmdet_gbd.errors import GBDError

Signature = Mapping[str, tuple[int, Sequence[int | str]]]  # By name: ONNX's type, and the shape with free axes named.
IMAGE: tuple[int, Sequence[int | str]] = (onnx.TensorProto.UINT8, ["height", "width", 3])

_OPSET = 17
_ANTIALIAS_OPSET = 18
_FIRST_TORCH_WITH_ANTIALIAS_OPSET = "2.4"


def _antialiased_bicubic(graph: Any, maps: Any, size: Any, *_: Any) -> Any:
    """How timm fits a transformer's position embedding to the picture. PyTorch has no translation for it."""
    unused = graph.op("prim::Constant").setType(torch._C.OptionalType.ofTensor())
    filtering = {"mode_s": "cubic", "cubic_coeff_a_f": -0.5, "antialias_i": 1, "exclude_outside_i": 1}
    resized = graph.op("Resize", maps, unused, unused, size, axes_i=[2, 3], **filtering)
    return resized.setType(maps.type().with_sizes([None] * 4))


def _opset_for(graph: nn.Module) -> int:
    if not any(getattr(module, "dynamic_img_size", False) for module in graph.modules()):
        return _OPSET
    if torch.__version__ < _FIRST_TORCH_WITH_ANTIALIAS_OPSET:  # It compares as a version, and not as text.
        raise GBDError(f"a transformer needs PyTorch {_FIRST_TORCH_WITH_ANTIALIAS_OPSET} or later for that.")
    torch.onnx.register_custom_op_symbolic("aten::_upsample_bicubic2d_aa", _antialiased_bicubic, _ANTIALIAS_OPSET)
    return _ANTIALIAS_OPSET


def trace(graph: nn.Module, example: tuple[Tensor, ...], inputs: Signature, outputs: Signature) -> onnx.ModelProto:
    """What `graph` does with `example`."""
    # MMDetection's structures take `len` of tensors, which the newer exporter refuses where a size depends on the data.
    tracing: dict[str, Any] = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
    free = {
        name: {axis: side for axis, side in enumerate(shape) if isinstance(side, str)}
        for name, (_, shape) in inputs.items()
    }
    file: Any = io.BytesIO()
    # On a failure it prints the whole graph, whatever `verbose` says.
    with torch.no_grad(), warnings.catch_warnings(), mock.patch.object(torch._C, "_jit_set_onnx_log_enabled"):
        warnings.simplefilter("ignore")  # It warns of every shape check. The comparison afterwards is what counts.
        torch.onnx.export(
            graph.eval(),
            example,
            file,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=free,
            opset_version=_opset_for(graph),
            **tracing,
        )
    model = onnx.load_from_string(file.getvalue())
    if foreign := {node.op_type for node in model.graph.node if node.domain not in ("", "ai.onnx")}:
        raise GBDError(f"it needs operators that are not standard ONNX: {', '.join(sorted(foreign))}.")
    for output in model.graph.output:
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, *outputs[output.name]))
    onnx.checker.check_model(model)
    return model
