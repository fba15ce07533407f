"""Detection around a network of either kind, PyTorch's or an exported one: checks, thresholds, tiles and names.

It needs no PyTorch. R regions. Boxes are x1 y1 x2 y2 in the picture's own pixels.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from mmdet_gbd.errors import GBDError
from mmdet_gbd.inference.pictures import PathOrPixels, Picture, as_pixels, path_of
from mmdet_gbd.inference.results import Detections, RegionScores
from mmdet_gbd.tiling import MAX_ASPECT, MAX_TILE, MIN_TILE, Found, detect_in_tiles, is_tile_size

if TYPE_CHECKING:
    import torch

    from mmdet_gbd.inference.torch_network import TorchNetwork

_DEFAULT_SCORE_THR = 0.3


class Network(Protocol):
    """What finds objects in whole pictures or in tiles."""

    name: str  # The file that errors name
    classes: tuple[str, ...]
    score_thr: float | None
    tile: int  # As it was trained
    input_size: tuple[int, int] | None  # The long and the short side that it resizes a picture to fit
    batch_size: int  # How many pictures are worth giving to `find` at once

    def find(self, pictures: Sequence[Picture], score_thr: float) -> list[Found]:
        """Each picture's detections that score at least `score_thr`, best first, as if it had been given alone."""


class Predictor:
    """Runs `network`, in tiles of side `tile`: True for the network's own size, and by default as it was trained."""

    def __init__(self, network: Network, tile: int | None = None) -> None:
        self.network, self.classes = network, network.classes
        self.score_thr = _DEFAULT_SCORE_THR if network.score_thr is None else network.score_thr
        self.tile = _choose_tile(network, tile)

    def __call__(self, picture: PathOrPixels, score_thr: float | None = None) -> Detections:
        """Detect the objects that score at least `score_thr`, by default the model's own threshold.

        A Fast R-CNN makes its proposals as in training.
        """
        return self.detect(as_pixels(picture), self.score_thr if score_thr is None else score_thr, path_of(picture))

    def detect(self, pixels: np.ndarray, score_thr: float, path: str | None) -> Detections:
        """The same for pixels that have been read. `path`, their file if they have one, finds stored proposals."""
        return self.detect_batch([Picture(pixels, path)], score_thr)[0]

    def detect_batch(self, pictures: Sequence[Picture], score_thr: float) -> list[Detections]:
        """The same for several pictures. Those that need no tiles go to the network together."""
        check_threshold(score_thr)
        whole = iter(self._find([one for one in pictures if not self.needs_tiles(one.pixels)], score_thr))
        found = (self._find_in_tiles(one, score_thr) if self.needs_tiles(one) else next(whole) for one, _ in pictures)
        return [
            Detections(boxes, scores, labels, [self.classes[label] for label in labels], masks)
            for boxes, scores, labels, masks in found
        ]

    def needs_tiles(self, pixels: np.ndarray) -> bool:
        return 0 < self.tile < max(pixels.shape[:2])

    def _find(self, pictures: Sequence[Picture], score_thr: float) -> list[Found]:
        for picture in pictures:
            _check_aspect(picture)
        return self.network.find(pictures, score_thr)

    def _find_in_tiles(self, pixels: np.ndarray, score_thr: float) -> Found:
        size = self.network.input_size or (self.tile, self.tile)
        return detect_in_tiles(lambda part: self._find([Picture(part)], 0)[0], pixels, self.tile, size, score_thr)

    def score(self, picture: PathOrPixels, boxes: Any) -> RegionScores:
        """Score (R, 4) boxes, clipped to the picture. Every one gets the whole head: none is screened or suppressed."""
        return self.in_pytorch("scoring given boxes").score(self.untiled_pixels(picture), path_of(picture), boxes)

    def untiled_pixels(self, picture: PathOrPixels) -> np.ndarray:
        """The pixels of a picture that the network can take in one pass."""
        pixels, path = as_pixels(picture), path_of(picture)
        if self.needs_tiles(pixels):
            raise GBDError(
                f"{path or 'The picture'}: the model runs in tiles of {self.tile} pixels, and only detection merges "
                "them. Pass a part of the picture that is no larger, or --cfg-options fit_to_data.tile=0"
            )
        _check_aspect(Picture(pixels, path))
        return pixels

    def in_pytorch(self, purpose: str) -> "TorchNetwork":
        """The network, for a `purpose` that reaches inside it."""
        if not hasattr(self.network, "model"):
            raise _ExportedError(
                f"{self.network.name}: an exported detector only detects. For {purpose}, name the weights that it was "
                "exported from."
            )
        return cast("TorchNetwork", self.network)

    @property
    def batch_size(self) -> int:
        """How many pictures are worth giving to `detect_batch`."""
        return self.network.batch_size

    @property
    def model(self) -> Any:
        return self.in_pytorch("the PyTorch model").model

    @property
    def device(self) -> "torch.device":
        return self.in_pytorch("a PyTorch device").device


class _ExportedError(GBDError, AttributeError):
    """Also an `AttributeError`, so that `hasattr(detector, 'model')` tells the two kinds apart."""


def check_threshold(score_thr: float) -> None:
    if not 0 <= score_thr <= 1:
        raise GBDError(f"Expected a score threshold from 0 to 1, got {score_thr}.")


def _check_aspect(picture: Picture) -> None:
    if max(picture.pixels.shape[:2]) > MAX_ASPECT * min(picture.pixels.shape[:2]):
        raise GBDError(
            f"{picture.path or 'The picture'}: one side is over {MAX_ASPECT} times the other, so resizing would leave "
            "nothing of it. Cut it into tiles."
        )


def _choose_tile(network: Network, tile: int | None) -> int:
    if tile is None:
        return network.tile
    if tile is True:
        if not network.input_size:
            raise GBDError(f"{network.name}: the model has no Resize to take a tile's size from. Give a size.")
        return network.tile or min(network.input_size)
    if tile is not False and not is_tile_size(tile):
        raise GBDError(
            f"Expected a tile's side of {MIN_TILE} to {MAX_TILE:,} whole pixels, or 0 for no tiles, got {tile!r}."
        )
    return int(tile)
