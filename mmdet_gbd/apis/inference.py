"""Running a trained model on pictures.

D detections, R regions, N classes, F features. Boxes are x1 y1 x2 y2 in the picture's own pixels.
"""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.utils import get_test_pipeline_cfg
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from torch import Tensor, nn

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.checkpoints.loading import load_model
from mmdet_gbd.datasets.configs import type_name
from mmdet_gbd.datasets.images import MAX_PIXELS, read_image
from mmdet_gbd.engine.devices import choose_device, choose_precision
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import DEFAULT_DETECTOR, default_weights
from mmdet_gbd.inference.box_scoring import clip_boxes, score_regions, unscreened_head
from mmdet_gbd.ops.runtime import even_split
from mmdet_gbd.proposals import AddProposals
from mmdet_gbd.proposals.boxes import ranked_boxes
from mmdet_gbd.proposals.tracking import ORIGINAL_IMAGE

Picture = str | Path | np.ndarray

DEFAULT_SCORE_THR = 0.3
_MAX_ASPECT = 200
_REGIONS_AT_ONCE = 2000  # MMDetection's own heads pool all that they are given.


@dataclass(frozen=True)
class Detections:
    """One picture's detections, best first. `labels` index the detector's `classes`."""

    boxes: np.ndarray  # (D, 4)
    scores: np.ndarray  # (D,)
    labels: np.ndarray  # (D,)
    names: list[str]
    masks: np.ndarray | None = None  # (D, H, W), from a model with a mask head

    def __len__(self) -> int:
        return len(self.scores)


@dataclass(frozen=True)
class RegionScores:
    """What the head makes of a caller's boxes, row for row."""

    scores: np.ndarray  # (R, N + 1), with the background last
    boxes: np.ndarray  # (R, N, 4): each class's refinement of the box
    features: np.ndarray  # (R, F): what the classifier sees


class Detector:
    """A trained model. Call it on a path, or on a uint8 array in BGR order as OpenCV gives.

    Args:
        config: a file, a shipped config's bare name, or a loaded config. By default, the shipped detector's.
        weights: a checkpoint file or URL, which only the shipped detector can go without. It gives the classes.
        device: such as `'cpu'` or `'cuda:1'`. By default a GPU, if there is one.
        amp: mixed precision, where the device has any.
        options: config overrides by dotted key.

    Attributes:
        classes: the class names, in the order of their labels.
        model: the MMDetection model, which `inference_detector` accepts.
    """

    def __init__(
        self,
        config: str | Path | Config | None = None,
        weights: str | Path | None = None,
        device: str | None = None,
        amp: bool = False,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.device = choose_device(device)
        self.precision = choose_precision(self.device, amp)
        if config is None and weights is not None:
            raise GBDError(f"{weights}: name the config that it was trained with too.")
        cfg = load_config(DEFAULT_DETECTOR if config is None else config, options)
        self.model = load_model(cfg, default_weights(cfg.filename) if weights is None else weights).to(self.device)
        self.classes: tuple[str, ...] = self.model.dataset_meta["classes"]
        self._steps = _build_pipeline(cfg)

    def __call__(self, picture: Picture, score_thr: float = DEFAULT_SCORE_THR) -> Detections:
        """Detect the objects that score at least `score_thr`. A Fast R-CNN makes its proposals as in training."""
        return self.detect(as_pixels(picture), score_thr, path_of(picture))

    def detect(self, pixels: np.ndarray, score_thr: float, path: str | None) -> Detections:
        """The same for pixels that have been read. `path`, their file if they have one, finds stored proposals."""
        check_threshold(score_thr)
        with self.running():
            image, sample = self.prepare(pixels, path)
            found = self.model.predict(image, [sample])[0].pred_instances
            found = found[found.scores >= score_thr]
            found = found[found.scores.argsort(descending=True, stable=True)]
        labels = found.labels.cpu().numpy()
        masks = found.masks.cpu().numpy() if "masks" in found else None
        return Detections(_array(found.bboxes), _array(found.scores), labels, [self.classes[n] for n in labels], masks)

    def score(self, picture: Picture, boxes: Any) -> RegionScores:
        """Score (R, 4) boxes, clipped to the picture. Every one gets the whole head: none is screened or suppressed."""
        head = unscreened_head(self.model, "scoring given boxes")
        given = _checked_boxes(boxes)
        with self.running(), _classifier_inputs(head) as seen:
            image, sample = self.prepare(as_pixels(picture), path_of(picture), propose=False)
            scale, corner = frame_of(sample, self.device)
            regions = clip_boxes(torch.tensor(given, device=self.device) * scale, corner)
            feats = self.model.extract_feat(image)
            parts = [score_regions(head, feats, part, corner) for part in even_split(regions, _REGIONS_AT_ONCE)]
            scores, refined = map(torch.cat, zip(*parts, strict=True))
            features = torch.cat([torch.cat(slices).float() for slices in seen.values()], dim=1)
            return RegionScores(_array(scores), _array(refined / scale), _array(features))

    @contextmanager
    def running(self) -> Iterator[None]:
        """The mode in which the model is run: without gradients, and in the chosen precision."""
        mixed = self.precision != torch.float32
        with torch.no_grad(), torch.autocast(self.device.type, self.precision) if mixed else ExitStack():
            yield

    def prepare(self, pixels: np.ndarray, path: str | None, propose: bool = True) -> tuple[Tensor, DetDataSample]:
        """Run the config's test pipeline. Gives the network's input (1, 3, H, W), and its description."""
        if max(pixels.shape[:2]) > _MAX_ASPECT * min(pixels.shape[:2]):
            raise GBDError(
                f"{path or 'The picture'}: one side is over {_MAX_ASPECT} times the other, so resizing would leave "
                "nothing of it. Cut it into tiles."
            )
        load, *steps = self._steps
        results = load({"img": pixels, "img_id": 0})
        if path is not None:
            results["img_path"] = path
        else:
            results[ORIGINAL_IMAGE] = pixels
        packed = Compose([step for step in steps if propose or not isinstance(step, AddProposals)])(results)
        batch = self.model.data_preprocessor({key: [value] for key, value in packed.items()}, False)
        return batch["inputs"], batch["data_samples"][0]


def check_threshold(score_thr: float) -> None:
    if not 0 <= score_thr <= 1:
        raise GBDError(f"Expected a score threshold from 0 to 1, got {score_thr}.")


def as_pixels(picture: Picture) -> np.ndarray:
    """A file or an array as (H, W, 3) uint8, BGR."""
    if isinstance(picture, str | Path):
        return read_image(picture)
    if not isinstance(picture, np.ndarray):
        raise GBDError(f"Expected one picture, as a path or a NumPy array in BGR order, got {type(picture).__name__}.")
    if picture.dtype != np.uint8 or picture.ndim < 2 or picture.shape[2:] not in ((), (1,), (3,), (4,)):
        raise GBDError(f"Expected a uint8 picture of shape (H, W, 3) or (H, W), got {picture.dtype} {picture.shape}.")
    if not 0 < picture.shape[0] * picture.shape[1] <= MAX_PIXELS:
        raise GBDError(f"Expected a picture of 1 to {MAX_PIXELS:,} pixels, got shape {picture.shape}.")
    if picture.shape[2:] in ((), (1,)):
        return cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)
    return np.ascontiguousarray(picture[..., :3])


def path_of(picture: Picture) -> str | None:
    return None if isinstance(picture, np.ndarray) else str(picture)


def frame_of(sample: DetDataSample, device: torch.device) -> tuple[Tensor, Tensor]:
    """What a picture's boxes are multiplied by to lie on the network's input (4,), and its width and height there."""
    scale = torch.tensor(sample.get("scale_factor", (1, 1)), dtype=torch.float32, device=device)
    return scale.repeat(2), scale.new_tensor(sample.ori_shape[::-1]) * scale


def _build_pipeline(cfg: Config) -> list[Any]:
    """The test pipeline's steps, with a loader that takes pixels."""
    if not cfg.get("test_dataloader"):
        raise GBDError(f"{cfg.filename}: the config has no test_dataloader to take the test pipeline from.")
    loader, *steps = copy.deepcopy(get_test_pipeline_cfg(cfg))
    if not type_name(loader).startswith("LoadImageFrom") or not loader.get("color_type", "color").startswith("color"):
        raise GBDError(f"{cfg.filename}: the test pipeline must start by loading a colour picture, not with {loader}.")
    if "LoadProposals" in map(type_name, steps):
        raise GBDError(
            f"{cfg.filename}: LoadProposals serves only the pictures of a proposal_file. Remove it and "
            "ProposalBroadcaster's wrapping, and put AddProposals last before PackDetInputs."
        )
    loader = {"type": "mmdet.LoadImageFromNDArray", "to_float32": loader.get("to_float32", False)}
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope") or "mmdet"):
        return Compose([loader, *(step for step in steps if not type_name(step).endswith("Annotations"))]).transforms


def _checked_boxes(boxes: Any) -> np.ndarray:
    checked = ranked_boxes(boxes.detach().float().cpu() if isinstance(boxes, Tensor) else boxes, origin="boxes")
    if len(checked) and np.shape(boxes)[1] != 4:
        raise GBDError(f"boxes: expected shape (R, 4), got {np.shape(boxes)}.")
    if (inverted := np.flatnonzero((checked[:, 2:] < checked[:, :2]).any(axis=1))).size:
        row = inverted[0]
        raise GBDError(f"boxes: row {row} is {checked[row].tolist()}; expected x1, y1, x2, y2, not width and height.")
    return checked


@contextmanager
def _classifier_inputs(head: nn.Module) -> Iterator[Mapping[nn.Module, list[Tensor]]]:
    """Collect what each of the head's classifiers is given, in however many slices."""
    seen: dict[nn.Module, list[Tensor]] = defaultdict(list)
    with ExitStack() as hooks:
        for name, module in head.named_modules():
            if name.endswith("fc_cls"):
                hooks.enter_context(module.register_forward_pre_hook(lambda fc, given: seen[fc].append(given[0])))
        yield seen


def _array(values: Tensor) -> np.ndarray:
    return values.float().cpu().numpy()
