"""The two modules that are traced: the whole detector, and the scoring of given boxes.

`image` is (H, W, 3) uint8, BGR. R regions, N classes, D detections. Boxes are x1 y1 x2 y2 in `image`'s pixels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmdet.models import CascadeRoIHead, FCNMaskHead, StandardRoIHead
from mmdet.structures.bbox import bbox2roi
from mmdet.utils import get_test_pipeline_cfg
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmdet_gbd.datasets.configs import type_name
from mmdet_gbd.deploy.traceable import traceable_calls, traceable_copy, traceable_settings
from mmdet_gbd.errors import GBDError
from mmdet_gbd.inference.box_scoring import clip_boxes, score_regions, unscreened_head
from mmdet_gbd.models.roi_heads.postprocessing import Selection, boxes_by_class, select_detections
from mmdet_gbd.ops.masks import paste_masks

_LEAVE_PIXELS_ALONE = ("LoadImageFromFile", "LoadImageFromNDArray", "LoadAnnotations", "PackDetInputs")


class Resize(NamedTuple):
    """A test pipeline's step of this name."""

    scale: tuple[int, int]  # Width and height, or with `keep_ratio` the limits of the two sides in any order
    keep_ratio: bool


def _size_of(image: Tensor) -> Tensor:
    """Width and height. While a shape is traced, its sides are tensors."""
    return torch.stack([torch.as_tensor(image.shape[1]), torch.as_tensor(image.shape[0])])


def _as_batch(image: Tensor) -> Tensor:
    """(1, 3, H, W) float. A large photo is reordered faster while it is bytes."""
    return image.permute(2, 0, 1)[None].float()


def _features(model: Any, pixels: Tensor) -> Sequence[Tensor]:
    """The maps of (1, 3, H, W) float BGR pixels, normalised and padded as the model's `data_preprocessor` says."""
    settings, (height, width) = model.data_preprocessor, pixels.shape[2:]
    if settings._channel_conversion:
        pixels = pixels[:, [2, 1, 0]]
    if settings._enable_normalize:
        pixels = (pixels - settings.mean) / settings.std
    step = settings.pad_size_divisor
    padding = (0, (step - width % step) % step, 0, (step - height % step) % step)
    return model.extract_feat(F.pad(pixels, padding, value=settings.pad_value))


def _with_spare_row(proposals: InstanceData) -> InstanceData:
    """MMDetection's box head avoids reshaping no rows by a branch, which a trace leaves out."""
    boxes = torch.cat([proposals.bboxes, torch.tensor([[0.0, 0, 1, 1]])])
    return InstanceData(bboxes=boxes, scores=torch.cat([proposals.scores, torch.zeros(1)]))


class BoxScoringGraph(nn.Module):
    """`image`, already resized, and `boxes` (R, 4), to `scores` (R, N + 1) and `refined` (R, N, 4)."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.head = unscreened_head(model, "scoring given boxes")

    def forward(self, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        feats, size = _features(self.model, _as_batch(image)), _size_of(image).float()
        return score_regions(self.head, feats, clip_boxes(boxes, size), size)


class DetectorGraph(nn.Module):
    """`image` and `score_thr` () to `boxes` (D, 4), `scores` (D,), `labels` (D,) and any `masks` (D, H, W), best first.

    It runs only while it is traced, and on an example in which it finds something.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        _check_heads(model.roi_head)
        self.resize = _resize_step(get_test_pipeline_cfg(model.cfg))
        self.model = traceable_copy(model)
        rpn = self.model.rpn_head.test_cfg
        self.rpn_cfg = traceable_settings(rpn, rpn.get("min_bbox_size", -1))
        self.rcnn_cfg = traceable_settings(self.model.roi_head.test_cfg)
        self.outputs = ["boxes", "scores", "labels", *["masks"] * model.roi_head.with_mask]

    def forward(self, image: Tensor, score_thr: Tensor) -> tuple[Tensor, ...]:
        pixels, size = _as_batch(image), _size_of(image)
        resized = self._resized(size)
        shape: Any = (resized[1], resized[0])  # Tensors in the place of numbers, so that the trace leaves them free
        if self.resize:
            pixels = F.interpolate(pixels, shape, mode="bilinear").round()

        rpn, metas = self.model.rpn_head, [{"img_shape": shape}]
        with traceable_calls():
            feats = _features(self.model, pixels)
            (proposals,) = rpn.predict_by_feat(*rpn(feats), batch_img_metas=metas, cfg=self.rpn_cfg)
            (regions,) = self.model.roi_head.predict_bbox(feats, metas, [_with_spare_row(proposals)], None)
        settings = {**self.rcnn_cfg, "score_thr": score_thr}
        found = select_detections(regions.scores[:-1], boxes_by_class(regions)[:-1], settings)

        boxes = clip_boxes(found.boxes * (size.float() / resized.float()).repeat(2), size.float())
        if "masks" not in self.outputs:
            return boxes, found.scores, found.labels
        height, width = image.shape[:2]
        masks = paste_masks(self._mask_grids(feats, found), boxes, height, width, self.rcnn_cfg.mask_thr_binary)
        return boxes, found.scores, found.labels, masks

    def _resized(self, size: Tensor) -> Tensor:
        """The width and height that the pipeline's `Resize` gives. As there, the arithmetic is in float64."""
        if not self.resize:
            return size
        scale, keep_ratio = self.resize
        if not keep_ratio:
            return torch.tensor(scale)
        limits = torch.tensor(sorted(scale), dtype=torch.float64)
        zoom = (limits / torch.stack([size.min(), size.max()]).double()).min()
        return (size.double() * zoom + 0.5).long().clamp(min=1)

    def _mask_grids(self, feats: Sequence[Tensor], found: Selection) -> Tensor:
        head = self.model.roi_head
        logits = head._mask_forward(feats, bbox2roi([found.boxes]))["mask_preds"]
        if head.mask_head.class_agnostic:
            return logits[:, 0].sigmoid()
        return logits[torch.arange(logits.shape[0]), found.labels].sigmoid()


def _check_heads(head: Any) -> None:
    if not isinstance(head, StandardRoIHead | CascadeRoIHead):
        raise GBDError(f"it needs a standard or a cascade RoI head, and has a {type(head).__name__}.")
    if head.with_mask and (type(head.mask_head) is not FCNMaskHead or head.test_cfg.mask_thr_binary <= 0):
        raise GBDError("its masks must come from one FCNMaskHead, with a positive mask_thr_binary.")


def _resize_step(pipeline: Sequence[dict]) -> Resize | None:
    """The one step, if any, in which a test pipeline changes the picture."""
    steps = [step for step in pipeline if type_name(step) not in _LEAVE_PIXELS_ALONE]
    if not steps:
        return None
    step = steps[0]
    is_plain = type_name(step) == "Resize" and step.get("scale") and step.get("interpolation", "bilinear") == "bilinear"
    if not is_plain or len(steps) > 1 or step.get("backend", "cv2") != "cv2":
        raise GBDError(
            "a graph can do one bilinear Resize to a `scale` and no other step of a test pipeline, and this one has "
            f"{dict(steps[-1] if is_plain else step)}."
        )
    scale = step["scale"]
    return Resize((scale, scale) if isinstance(scale, int) else tuple(scale), step.get("keep_ratio", False))
