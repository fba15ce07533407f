"""A loaded model with its test pipeline.

R regions. Boxes are x1 y1 x2 y2 in the picture's own pixels.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.utils import get_test_pipeline_cfg
from mmengine.config import Config
from mmengine.dataset import Compose
from torch import Tensor

from mmdet_gbd.datasets.fitted import input_size, tile_size
from mmdet_gbd.datasets.pipelines import steps_for_pixels
from mmdet_gbd.engine.tiled_scoring import as_found
from mmdet_gbd.errors import GBDError
from mmdet_gbd.inference.box_scoring import clip_boxes, score_regions, unscreened_head
from mmdet_gbd.inference.layer_hooks import recorded_inputs
from mmdet_gbd.inference.pictures import PathOrPixels, as_pixels, path_of
from mmdet_gbd.inference.results import Detections, RegionScores
from mmdet_gbd.ops.runtime import even_split
from mmdet_gbd.proposals import AddProposals
from mmdet_gbd.proposals.boxes import ranked_boxes
from mmdet_gbd.proposals.tracking import ORIGINAL_IMAGE
from mmdet_gbd.tiling import MAX_ASPECT, MIN_TILE, Found, detect_in_tiles, is_tile_size

_DEFAULT_SCORE_THR = 0.3
_REGIONS_AT_ONCE = 2000  # Bounds the memory: MMDetection's own heads pool all their regions at once.


class Predictor:
    """Runs `model`, which is as `load_model` gives it, on `device` in `precision`."""

    def __init__(self, model: Any, device: torch.device, precision: torch.dtype, tile: int | None = None) -> None:
        self.model, self.device, self.precision = model.to(device), device, precision
        self.classes: tuple[str, ...] = model.dataset_meta["classes"]
        self.score_thr: float = _DEFAULT_SCORE_THR if model.score_thr is None else model.score_thr
        self._steps = _build_pipeline(model.cfg)
        self.tile = _choose_tile(model.cfg, tile)

    def __call__(self, picture: PathOrPixels, score_thr: float | None = None) -> Detections:
        """Detect the objects that score at least `score_thr`, by default the model's own threshold.

        A Fast R-CNN makes its proposals as in training.
        """
        return self.detect(as_pixels(picture), self.score_thr if score_thr is None else score_thr, path_of(picture))

    def detect(self, pixels: np.ndarray, score_thr: float, path: str | None) -> Detections:
        """The same for pixels that have been read. `path`, their file if they have one, finds stored proposals."""
        check_threshold(score_thr)
        if self._needs_tiles(pixels):
            size = input_size(self.model.cfg) or (self.tile, self.tile)
            boxes, scores, labels, masks = detect_in_tiles(self._detect_once, pixels, self.tile, size, score_thr)
        else:
            boxes, scores, labels, masks = self._detect_once(pixels, score_thr, path)
        return Detections(boxes, scores, labels, [self.classes[label] for label in labels], masks)

    def _detect_once(self, pixels: np.ndarray, score_thr: float = 0, path: str | None = None) -> Found:
        with self.running():
            image, sample = self.prepare(pixels, path, is_tile=True)
            found = self.model.predict(image, [sample])[0].pred_instances
            found = found[found.scores >= score_thr]
            return as_found(found[found.scores.argsort(descending=True, stable=True)])

    def _needs_tiles(self, pixels: np.ndarray) -> bool:
        return 0 < self.tile < max(pixels.shape[:2])

    def score(self, picture: PathOrPixels, boxes: Any) -> RegionScores:
        """Score (R, 4) boxes, clipped to the picture. Every one gets the whole head: none is screened or suppressed."""
        head = unscreened_head(self.model, "scoring given boxes")
        given = _checked_boxes(boxes)
        classifiers = [layer for name, layer in head.named_modules() if name.endswith("fc_cls")]
        with self.running(), recorded_inputs(classifiers) as seen:
            image, sample = self.prepare(as_pixels(picture), path_of(picture), propose=False)
            scale, size = input_frame(sample, self.device)
            regions = clip_boxes(torch.tensor(given, device=self.device) * scale, size)
            feats = self.model.extract_feat(image)
            parts = [score_regions(head, feats, part, size) for part in even_split(regions, _REGIONS_AT_ONCE)]
            scores, refined = map(torch.cat, zip(*parts, strict=True))
            features = torch.cat([torch.cat(slices).float() for slices in seen.values()], dim=1)
            return RegionScores(_to_numpy(scores), _to_numpy(refined / scale), _to_numpy(features))

    @contextmanager
    def running(self) -> Iterator[None]:
        """The mode in which the model is run: without gradients, and in the chosen precision."""
        mixed = self.precision != torch.float32
        with torch.no_grad(), torch.autocast(self.device.type, self.precision) if mixed else ExitStack():
            yield

    def prepare(
        self, pixels: np.ndarray, path: str | None, propose: bool = True, is_tile: bool = False
    ) -> tuple[Tensor, DetDataSample]:
        """Run the config's test pipeline. Gives the network's input (1, 3, H, W), and its data sample."""
        if not is_tile and self._needs_tiles(pixels):
            raise GBDError(
                f"{path or 'The picture'}: the model runs in tiles of {self.tile} pixels, and only detection merges "
                "them. Pass a part of the picture that is no larger, or --cfg-options fit_to_data.tile=0"
            )
        if max(pixels.shape[:2]) > MAX_ASPECT * min(pixels.shape[:2]):
            raise GBDError(
                f"{path or 'The picture'}: one side is over {MAX_ASPECT} times the other, so resizing would leave "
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


def input_frame(sample: DetDataSample, device: torch.device) -> tuple[Tensor, Tensor]:
    """The factors (4,) that take a picture's boxes to the network's input, and the picture's width and height there."""
    scale = torch.tensor(sample.get("scale_factor", (1, 1)), dtype=torch.float32, device=device)
    return scale.repeat(2), scale.new_tensor(sample.ori_shape[::-1]) * scale


def _build_pipeline(cfg: Config) -> list[Any]:
    """The test pipeline's steps, with a loader that takes pixels."""
    if not cfg.get("test_dataloader"):
        raise GBDError(f"{cfg.filename}: the config has no test_dataloader to take the test pipeline from.")
    return steps_for_pixels(get_test_pipeline_cfg(cfg), cfg)


def _choose_tile(cfg: Config, tile: int | None) -> int:
    if tile is None:
        return tile_size(cfg)
    if tile is True:
        if not (size := input_size(cfg)):
            raise GBDError(f"{cfg.filename}: the test pipeline has no Resize to take a tile's size from. Give a size.")
        return tile_size(cfg) or min(size)
    if tile is not False and not is_tile_size(tile):
        raise GBDError(
            f"Expected a tile's side of {MIN_TILE} to 100,000 whole pixels, or 0 for no tiles, got {tile!r}."
        )
    return int(tile)


def _checked_boxes(boxes: Any) -> np.ndarray:
    checked = ranked_boxes(boxes.detach().float().cpu() if isinstance(boxes, Tensor) else boxes, origin="boxes")
    if len(checked) and np.shape(boxes)[1] != 4:
        raise GBDError(f"boxes: expected shape (R, 4), got {np.shape(boxes)}.")
    if (inverted := np.flatnonzero((checked[:, 2:] < checked[:, :2]).any(axis=1))).size:
        row = inverted[0]
        raise GBDError(f"boxes: row {row} is {checked[row].tolist()}; expected x1, y1, x2, y2, not width and height.")
    return checked


def _to_numpy(values: Tensor) -> np.ndarray:
    return values.float().cpu().numpy()
