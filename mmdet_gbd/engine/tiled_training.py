"""Training on the tiles of large pictures."""

import copy
import logging
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmdet.datasets import BaseDetDataset
from mmengine.config import Config, ConfigDict
from mmengine.logging import print_log

from mmdet_gbd.datasets.check import read_dataset
from mmdet_gbd.datasets.configs import dataset_classes, leaf_datasets, type_name
from mmdet_gbd.datasets.fitted import input_size, tile_size
from mmdet_gbd.datasets.images import DECODER_REVISION, read_image
from mmdet_gbd.datasets.tiles import tile_infos
from mmdet_gbd.engine.feature_cache.fingerprints import digest
from mmdet_gbd.engine.feature_cache.store import FeatureStore
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import cache_dir
from mmdet_gbd.tiling import Tile

_CACHE_BYTES = 20 * 10**9


class LoadTile:
    """Stands in for `LoadImageFromFile`. A picture is decoded once, and all of its tiles are then kept on disk."""

    def __init__(self, size: Sequence[int], loader: Mapping[str, Any]) -> None:
        self.size = tuple(size)
        self.upright = loader.get("color_type", "color") == "color"
        self.dtype = np.float32 if loader.get("to_float32") else np.uint8
        self.tiles_of: dict[str, list[Tile]] = {}  # by the picture's path
        self._store = FeatureStore(cache_dir("tiles"), _CACHE_BYTES)
        self._full = False

    def __call__(self, results: dict) -> dict:
        path, tile = results["img_path"], results["tile"]
        tiles, stat = self.tiles_of[path], os.stat(path)
        picture = [os.path.abspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        settings = [*picture, self.size, self.upright, DECODER_REVISION]
        if stored := self._store.get(digest([settings, tile])):
            pixels = stored[0].numpy()
        else:
            whole = read_image(path, self.upright)
            pixels = tile.cut(whole, self.size)
            if not self._full:
                for one in tiles:
                    self._store.put(digest([settings, one]), [torch.from_numpy(one.cut(whole, self.size))])
                self._full = self._store.get(digest([settings, tiles[-1]])) is None
                if self._full:
                    message = f"{self._store.folder} is full, so some pictures are decoded again for each tile."
                    print_log(message, logger="current", level=logging.WARNING)
        results["img"] = pixels.astype(self.dtype)
        results["img_shape"] = results["ori_shape"] = pixels.shape[:2]
        return results


class TileDataset(BaseDetDataset):
    """The tiles of side `tile` of the dataset whose config is `pictures`, for a model of the input size `size`."""

    def __init__(self, pictures: Mapping[str, Any], tile: int, size: Sequence[int], **kwargs: Any) -> None:
        self.pictures, self.tile, self.size = pictures, tile, size
        loader, *steps = pictures["pipeline"]
        metainfo = {**(pictures.get("metainfo") or {}), "classes": dataset_classes(pictures)}
        self._loader = LoadTile(size, loader)
        super().__init__(metainfo=metainfo, pipeline=[self._loader, *steps], **kwargs)

    def load_data_list(self) -> list[dict]:
        infos = tile_infos(read_dataset(self.pictures)[1], self.tile, self.size)
        for info in infos:
            self._loader.tiles_of.setdefault(info["img_path"], []).append(info["tile"])
        return infos


def tiled_train_loader(cfg: Config) -> ConfigDict:
    """A copy of the config's train loader that gives tiles. The config goes on describing the pictures."""
    loader, tile, size = copy.deepcopy(cfg.train_dataloader), tile_size(cfg), input_size(cfg) or ()
    pictures = tiles = 0
    for leaf in leaf_datasets({"train_dataloader": loader}, "train"):
        if type_name((leaf.get("pipeline") or [{}])[0]) != "LoadImageFromFile" or leaf.get("backend_args"):
            raise GBDError(f"{cfg.filename}: tiles need local pictures, and LoadImageFromFile first in the pipeline.")
        infos = read_dataset(leaf)[1]
        pictures, tiles = pictures + len(infos), tiles + len(tile_infos(infos, tile, size))
        source = copy.deepcopy(leaf)
        leaf.clear()
        leaf.update(type=TileDataset, pictures=source, tile=tile, size=size)
    # `--data` repeated the pictures to reach this length, which their tiles reach sooner.
    length, outer = cfg.get("min_epoch_images") or 0, loader.dataset
    if type_name(outer) == "RepeatDataset" and outer.times == math.ceil(length / pictures):
        outer.times = math.ceil(length / tiles)
    print_log(f"An epoch has {tiles * outer.get('times', 1):,} tiles, from {pictures:,} pictures.", logger="current")
    return loader
