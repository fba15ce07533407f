"""The pictures on which a detector is calibrated for int8."""

import numpy as np
from mmengine.config import Config

from mmdet_gbd.datasets.check import read_dataset
from mmdet_gbd.datasets.configs import SPLITS, leaf_datasets
from mmdet_gbd.datasets.images import read_image
from mmdet_gbd.inference.predictor import Predictor
from mmdet_gbd.tiling import grid

_MOST_PICTURES = 16


def calibration_pictures(cfg: Config, detector: Predictor) -> list[np.ndarray]:
    """Pictures from all over the train split of `cfg`, or else its first split. Of a tiled one, the middle tile."""
    dataset = next(leaf for split in SPLITS for leaf in leaf_datasets(cfg, split))
    infos = read_dataset(dataset)[1]
    pictures = []
    for info in infos[:: -(-len(infos) // _MOST_PICTURES)]:
        pixels = read_image(info["img_path"])
        if detector.needs_tiles(pixels):
            tiles = grid(pixels.shape[1], pixels.shape[0], detector.tile)
            pixels = tiles[len(tiles) // 2].cut(pixels, detector.network.input_size or (detector.tile, detector.tile))
        pictures.append(pixels)
    return pictures
