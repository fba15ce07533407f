"""A trained model's features for regions of its training images. N regions, G objects, D features."""

import random
from collections import defaultdict
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.registry import DATASETS
from mmdet.structures.bbox import bbox2roi, bbox_overlaps
from mmdet.utils import get_test_pipeline_cfg
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.registry import DefaultScope
from torch import Tensor
from tqdm import tqdm

from mmdet_gbd.datasets.configs import leaf_datasets
from mmdet_gbd.errors import GBDError
from mmdet_gbd.inference.box_scoring import unscreened_head
from mmdet_gbd.inference.layer_hooks import recorded_inputs
from mmdet_gbd.models.score_average import proposals_of, score_proposals

_FOREGROUND_IOU = 0.5
_SAMPLES_PER_KIND = 16  # An image gives its objects, and this many each of foreground, hard and random background.


class Regions(NamedTuple):
    """One row a region. `labels`, `best_iou` and `deltas` are about the closest object that is not ignored."""

    cls_features: np.ndarray  # (N, D): what `fc_cls` reads
    reg_features: np.ndarray  # (N, D): what `fc_reg` reads; in most heads, the same array
    is_object: np.ndarray  # (N,): whether it is a labelled box, and not a proposal
    overlaps: np.ndarray  # (N, classes): IoU with the class's closest object, ignored ones too
    labels: np.ndarray  # (N,)
    best_iou: np.ndarray  # (N,)
    deltas: np.ndarray  # (N, 4)


def collect_regions(cfg: Config, model: Any, limit: int) -> Regions:
    """Regions of at most `limit` training images, loaded as test images are. Every run chooses the same."""
    pipeline = get_test_pipeline_cfg(cfg)
    with DefaultScope.overwrite_default_scope("mmdet"):
        datasets = [DATASETS.build({**leaf, "pipeline": pipeline}) for leaf in leaf_datasets(cfg, "train")]
    chosen = _interleave_classes(datasets)[:limit]
    if not chosen:
        raise GBDError(f"{cfg.filename}: the training images hold no object to fit on.")
    generator = torch.Generator().manual_seed(0)
    progress = tqdm(chosen, "Features", unit="image", delay=2)
    parts = [_image_regions(model, dataset, index, generator) for dataset, index in progress]
    first, second, *rest = zip(*parts, strict=True)
    features = np.concatenate(first)
    same = all(a is b for a, b in zip(first, second, strict=True))
    return Regions(features, features if same else np.concatenate(second), *map(np.concatenate, rest))


def _interleave_classes(datasets: list) -> list[tuple[Any, int]]:
    """The images with objects, as (dataset, index). The classes take turns, so that a limit keeps the rare ones."""
    images = [(dataset, index) for dataset in datasets for index in range(len(dataset))]
    random.Random(0).shuffle(images)
    by_class = defaultdict(list)
    for dataset, index in images:
        for label in {one["bbox_label"] for one in dataset.get_data_info(index)["instances"] if not one["ignore_flag"]}:
            by_class[label].append((dataset, index))
    return list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*by_class.values())))))


@torch.no_grad()
def _image_regions(model: Any, dataset: Any, index: int, generator: torch.Generator) -> Regions:
    batch = model.data_preprocessor(pseudo_collate([dataset[index]]), False)
    feats, samples = model.extract_feat(batch["inputs"]), batch["data_samples"]
    proposals = proposals_of(model, feats, samples)
    background = score_proposals(model, feats, samples, proposals)[0].scores[:, -1]
    candidates = proposals[0].bboxes

    instances = dataset.get_data_info(index)["instances"]
    objects, labels, ignored = (
        candidates.new_tensor([one[key] for one in instances]) for key in ("bbox", "bbox_label", "ignore_flag")
    )
    objects, labels = objects * objects.new_tensor(samples[0].scale_factor).repeat(2), labels.long()
    wanted = objects[ignored == 0]
    boxes = torch.cat([wanted, candidates[_sample(bbox_overlaps(candidates, objects), background, generator)]])

    head = model.roi_head.bbox_head
    overlaps = (bbox_overlaps(boxes, objects)[..., None] * F.one_hot(labels, head.num_classes)).amax(1)
    best_iou, closest = bbox_overlaps(boxes, wanted).max(1)
    deltas = head.bbox_coder.encode(boxes, wanted[closest])
    targets = (torch.arange(len(boxes)) < len(wanted), overlaps, labels[ignored == 0][closest], best_iou, deltas)
    return Regions(
        *_features(unscreened_head(model, "svm"), feats, boxes), *(values.cpu().numpy() for values in targets)
    )


def _sample(overlaps: Tensor, background: Tensor, generator: torch.Generator) -> Tensor:
    """Indices of proposals, from their (N, G) IoUs and the model's (N,) probability that they are background."""
    on_object = (overlaps.amax(1) >= _FOREGROUND_IOU).cpu()
    shuffled, hardest = torch.randperm(len(on_object), generator=generator), background.argsort().cpu()
    kinds = (shuffled[on_object[shuffled]], hardest[~on_object[hardest]], shuffled[~on_object[shuffled]])
    return torch.cat([kind[:_SAMPLES_PER_KIND] for kind in kinds]).unique()


def _features(roi_head: Any, feats: tuple[Tensor, ...], boxes: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """What `fc_cls` and `fc_reg` read."""
    layers = roi_head.bbox_head.fc_cls, roi_head.bbox_head.fc_reg
    with recorded_inputs(layers) as seen:
        roi_head._bbox_forward(feats, bbox2roi([boxes]))
    first, second = (torch.cat(seen[layer]).float().cpu().numpy() for layer in layers)
    return first, first if np.array_equal(first, second) else second
