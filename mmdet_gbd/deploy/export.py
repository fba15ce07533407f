"""ONNX export: a picture and boxes in, scores and refined boxes out.

R regions, N classes. The picture's size and R are free.
"""

import copy
import importlib.util
import inspect
import io
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import mmcv.ops
import numpy as np
import torch
import torch.nn.functional as F
from mmdet.models.roi_heads import SingleRoIExtractor
from mmdet.utils import get_test_pipeline_cfg
from torch import Tensor, nn

from mmdet_gbd.datasets.configs import find_steps
from mmdet_gbd.errors import GBDError
from mmdet_gbd.inference.box_scoring import clip_boxes, score_regions, unscreened_head
from mmdet_gbd.inference.predictor import Predictor
from mmdet_gbd.models import MultiContextRoIExtractor
from mmdet_gbd.outputs import check_output, write_output

OPSET = 17
_ANTIALIAS_OPSET = 18
_FREE_AXES = {"image": {0: "height", 1: "width"}, **{name: {0: "regions"} for name in ("boxes", "scores", "refined")}}
_SCORE_TOLERANCE = 2e-3
_PIXEL_TOLERANCE = 0.5


class _Graph(nn.Module):
    """`image` (H, W, 3) uint8 BGR and `boxes` (R, 4), to `scores` (R, N + 1) and `refined` (R, N, 4)."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.head = unscreened_head(model, "export")

    def forward(self, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        settings, (height, width) = self.model.data_preprocessor, image.shape[:2]
        batch = image.float().permute(2, 0, 1)[None]
        if settings._channel_conversion:
            batch = batch[:, [2, 1, 0]]
        if settings._enable_normalize:
            batch = (batch - settings.mean) / settings.std
        step = settings.pad_size_divisor
        batch = F.pad(
            batch, (0, (step - width % step) % step, 0, (step - height % step) % step), value=settings.pad_value
        )
        size = torch.stack([torch.as_tensor(width), torch.as_tensor(height)]).float()
        return score_regions(self.head, self.model.extract_feat(batch), clip_boxes(boxes, size), size)


class _TraceableRoIExtractor(MultiContextRoIExtractor):
    """Stands in for `SingleRoIExtractor`, whose trace would keep only the levels that the example's boxes use.

    MMCV's own translation of RoIAlign also shifts the boxes by half a cell too much from opset 16 on.
    """

    def __init__(self, stock: SingleRoIExtractor) -> None:
        layer = stock.roi_layers[0]
        if not isinstance(layer, mmcv.ops.RoIAlign) or layer.pool_mode != "avg" or len(set(layer.output_size)) > 1:
            raise GBDError(f"export needs square, averaging RoIAlign in a SingleRoIExtractor, and found {layer}.")
        pooling = {
            "output_size": layer.output_size[0],
            "sampling_ratio": layer.sampling_ratio,
            "aligned": layer.aligned,
        }
        super().__init__(
            {"type": "RoIAlign", **pooling}, stock.out_channels, stock.featmap_strides, (0,), None, stock.finest_scale
        )

    def forward(self, feats: Sequence[Tensor], rois: Tensor) -> Tensor:
        return super().forward(feats, rois)[:, 0]


def export_onnx(detector: Predictor, path: str | Path) -> tuple[float, float]:
    """Write the model as ONNX, if ONNX Runtime agrees with PyTorch on another picture size and number of regions.

    Returns:
        The largest differences found, in a score and in a box's pixels.
    """
    if Path(path).suffix != ".onnx":
        raise GBDError(f"{path}: the name must end in .onnx.")
    check_output(path)
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise GBDError("export needs two more packages. Run: pip install onnx onnxruntime")
    if detector.device.type != "cpu":
        raise GBDError(f"export traces on the CPU, and the Detector is on {detector.device}. Give it device='cpu'.")
    name = detector.model.cfg.filename
    if detector.tile:
        raise GBDError(
            f"{name}: this model runs in tiles of {detector.tile} pixels, which the exported file would not do. To cut "
            "and merge the tiles yourself, export it with --cfg-options fit_to_data.tile=0"
        )
    reference = _Graph(detector.model).eval()
    graph = copy.deepcopy(reference)
    if type(graph.head.bbox_roi_extractor) is SingleRoIExtractor:
        graph.head.bbox_roi_extractor = _TraceableRoIExtractor(graph.head.bbox_roi_extractor)
    image, boxes = _example(150, 203, regions=5)
    with torch.no_grad():
        expected = reference(image, boxes)
    try:
        content = _with_metadata(_trace(graph), detector)
        got = _run(content, image, boxes)
    except Exception as error:  # The exporter, the checker and the runtime each have errors of their own.
        raise GBDError(f"{name}: this model cannot be exported: {str(error).strip().splitlines()[0]}") from error

    scores, pixels = (
        float(np.abs(ours - theirs.numpy()).max()) if ours.shape == theirs.shape else np.inf
        for ours, theirs in zip(got, expected, strict=True)
    )
    if not (scores <= _SCORE_TOLERANCE and pixels <= _PIXEL_TOLERANCE):
        raise GBDError(
            f"{name}: this model cannot be exported: ONNX Runtime differs from PyTorch by {scores:.2g} in a score and "
            f"{pixels:.2g} pixels in a box. A layer may depend on the picture's size in a way that a trace cannot keep."
        )
    with write_output(path) as scratch:
        scratch.write_bytes(content)
    return scores, pixels


def _example(height: int, width: int, regions: int) -> tuple[Tensor, Tensor]:
    """Noise, with boxes that grow from a sixteenth of it to nearly all."""
    image = torch.randint(256, (height, width, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    shares = torch.logspace(-4, 0, regions, base=2)[:, None]
    return image, torch.tensor([3.3, 4.6, 0, 0]) + shares * torch.tensor([0, 0, width - 0.7, height - 0.7])


def _antialiased_bicubic(graph: Any, maps: Any, size: Any, *_: Any) -> Any:
    """How timm fits a transformer's position embedding to the picture. PyTorch has no translation for it."""
    unused = graph.op("prim::Constant").setType(torch._C.OptionalType.ofTensor())
    filtering = {"mode_s": "cubic", "cubic_coeff_a_f": -0.5, "antialias_i": 1, "exclude_outside_i": 1}
    resized = graph.op("Resize", maps, unused, unused, size, axes_i=[2, 3], **filtering)
    return resized.setType(maps.type().with_sizes([None] * 4))


def _trace(graph: nn.Module) -> bytes:
    torch.onnx.register_custom_op_symbolic("aten::_upsample_bicubic2d_aa", _antialiased_bicubic, _ANTIALIAS_OPSET)
    resizes_embedding = any(getattr(module, "dynamic_img_size", False) for module in graph.modules())
    # The tracing exporter is the one that every supported PyTorch has.
    tracing: dict[str, Any] = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
    file: Any = io.BytesIO()
    # On a failure it prints the whole graph, whatever `verbose` says.
    with torch.no_grad(), warnings.catch_warnings(), mock.patch.object(torch._C, "_jit_onnx_log"):
        warnings.simplefilter("ignore")  # It warns of every shape check. The comparison afterwards is what counts.
        torch.onnx.export(
            graph.eval(),
            _example(100, 120, regions=2),
            file,
            input_names=["image", "boxes"],
            output_names=["scores", "refined"],
            dynamic_axes=_FREE_AXES,
            opset_version=_ANTIALIAS_OPSET if resizes_embedding else OPSET,
            **tracing,
        )
    return file.getvalue()


def _with_metadata(content: bytes, detector: Predictor) -> bytes:
    """Check the operators, and add what a program needs to know around the graph, as JSON metadata."""
    import onnx

    model, cfg = onnx.load_from_string(content), detector.model.cfg
    if foreign := {node.op_type for node in model.graph.node if node.domain not in ("", "ai.onnx")}:
        raise GBDError(f"it needs operators that are not standard ONNX: {', '.join(sorted(foreign))}.")
    count = len(detector.classes)
    for output, sizes in zip(model.graph.output, ([count + 1], [count, 4]), strict=True):
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, ["regions", *sizes]))
    resize = next(find_steps(get_test_pipeline_cfg(cfg), "Resize"), {})
    keys = ("objectness_power", "score_thr", "nms", "vote_iou", "max_per_img")
    postprocess = {key: cfg.model.test_cfg.rcnn.get(key) for key in keys}
    notes = {"classes": detector.classes, "resize": resize, "postprocess": postprocess}
    onnx.helper.set_model_props(model, {key: json.dumps(value, default=str) for key, value in notes.items()})
    onnx.checker.check_model(content := model.SerializeToString())
    return content


def _run(content: bytes, image: Tensor, boxes: Tensor) -> list[np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return session.run(None, {"image": image.numpy(), "boxes": boxes.numpy()})
