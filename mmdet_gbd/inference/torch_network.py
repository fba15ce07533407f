"""A loaded PyTorch model with its test pipeline.

R regions. Boxes are x1 y1 x2 y2 in the picture's own pixels.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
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
from mmdet_gbd.inference.pictures import Picture
from mmdet_gbd.inference.results import RegionScores
from mmdet_gbd.ops.runtime import even_split, join
from mmdet_gbd.proposals import AddProposals
from mmdet_gbd.proposals.boxes import ranked_boxes
from mmdet_gbd.proposals.tracking import ORIGINAL_IMAGE
from mmdet_gbd.tiling import Found

_GPU_BATCH = 8
_REGIONS_AT_ONCE = 2000  # Bounds the memory: MMDetection's own heads pool all their regions at once.


class TorchNetwork:
    """The `Network` that runs `model`, which is as `load_model` gives it, on `device` in `precision`."""

    def __init__(self, model: Any, device: torch.device, precision: torch.dtype) -> None:
        self.model, self.device, self.precision = model.to(device), device, precision
        self.name: str = model.cfg.filename
        self.classes: tuple[str, ...] = model.dataset_meta["classes"]
        self.score_thr: float | None = model.score_thr
        self._steps = _build_pipeline(model.cfg)
        self.tile, self.input_size = tile_size(model.cfg), input_size(model.cfg)
        self.batch_size = 1 if device.type == "cpu" else _GPU_BATCH

    def find(self, pictures: Sequence[Picture], score_thr: float) -> list[Found]:
        """Only pictures that the pipeline gives the same size share a pass: padding would change their results."""
        with self.running():
            prepared = [self.prepare(*picture) for picture in pictures]
            rows_by_shape = defaultdict(list)
            for row, (image, _) in enumerate(prepared):
                rows_by_shape[image.shape].append(row)
            found = {}
            for rows in rows_by_shape.values():
                samples = self._predict(*zip(*(prepared[row] for row in rows), strict=True))
                for row, sample in zip(rows, samples, strict=True):
                    kept = sample.pred_instances[sample.pred_instances.scores >= score_thr]
                    found[row] = as_found(kept[kept.scores.argsort(descending=True, stable=True)])
        return [found[row] for row in range(len(pictures))]

    def _predict(self, images: Sequence[Tensor], samples: Sequence[DetDataSample]) -> list[DetDataSample]:
        try:
            return self.model.predict(join(images), list(samples))
        except torch.cuda.OutOfMemoryError:
            self.batch_size = max(1, len(images) // 2)
            raise

    def score(self, pixels: np.ndarray, path: str | None, boxes: Any) -> RegionScores:
        head = unscreened_head(self.model, "scoring given boxes")
        given = _checked_boxes(boxes)
        classifiers = [layer for name, layer in head.named_modules() if name.endswith("fc_cls")]
        with self.running(), recorded_inputs(classifiers) as seen:
            image, sample = self.prepare(pixels, path, propose=False)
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

    def prepare(self, pixels: np.ndarray, path: str | None, propose: bool = True) -> tuple[Tensor, DetDataSample]:
        """Run the config's test pipeline. Gives the network's input (1, 3, H, W), and its data sample."""
        load, *steps = self._steps
        results = load({"img": pixels, "img_id": 0})
        if path is not None:
            results["img_path"] = path
        else:
            results[ORIGINAL_IMAGE] = pixels
        packed = Compose([step for step in steps if propose or not isinstance(step, AddProposals)])(results)
        batch = self.model.data_preprocessor({key: [value] for key, value in packed.items()}, False)
        return batch["inputs"], batch["data_samples"][0]


def input_frame(sample: DetDataSample, device: torch.device) -> tuple[Tensor, Tensor]:
    """The factors (4,) that take a picture's boxes to the network's input, and the picture's width and height there."""
    scale = torch.tensor(sample.get("scale_factor", (1, 1)), dtype=torch.float32, device=device)
    return scale.repeat(2), scale.new_tensor(sample.ori_shape[::-1]) * scale


def _build_pipeline(cfg: Config) -> list[Any]:
    """The test pipeline's steps, with a loader that takes pixels."""
    if not cfg.get("test_dataloader"):
        raise GBDError(f"{cfg.filename}: the config has no test_dataloader to take the test pipeline from.")
    return steps_for_pixels(get_test_pipeline_cfg(cfg), cfg)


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
