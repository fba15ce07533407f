"""Selective search (Uijlings et al., IJCV 2013).

The image is over-segmented several ways, and each segmentation is merged bottom-up under several similarities; every
region on the way gives a box. One departure from the paper makes this fast in NumPy: instead of the single most similar
pair, each round merges every pair of regions that are each other's best neighbour, in all hierarchies at once.

N regions, E pairs of neighbouring regions. Boxes are x1 y1 x2 y2 in pixels from 0, with x2 and y2 exclusive.
"""

from typing import NamedTuple

import cv2
import numpy as np
import scipy
import skimage

from mmdet_gbd.errors import GBDError

REVISION = 1  # Part of the cache's name: raise it with any change to the boxes that this module returns.
DEFAULT_SIZE = 400

# Colour space, share of the working size, and Felzenszwalb's k.
_SEGMENTATIONS = ((cv2.COLOR_BGR2Lab, 1.0, 50), (cv2.COLOR_BGR2HSV, 0.7, 100), (cv2.COLOR_BGR2Lab, 0.5, 30))
# Weights of colour, texture, size and fill; one hierarchy a row.
_STRATEGIES = np.array([[1, 1, 1, 1], [0, 1, 2, 2], [1, 0, 2, 0]], np.float32)
_SMALLEST_REGION = 20
_BINS = 24  # a channel: colour levels, or 8 gradient directions x 3 strengths


class _Regions(NamedTuple):
    """Sizes and coordinates are shares of the image, so that segmentations of any resolution can be merged together."""

    boxes: np.ndarray  # (N, 4)
    areas: np.ndarray  # (N,)
    histograms: np.ndarray  # (N, 2, 3 * _BINS): colour and texture, each summing to 1
    pairs: np.ndarray  # (2, E)


def selective_search(image_bgr: np.ndarray, size: int = DEFAULT_SIZE, max_proposals: int | None = 2000) -> np.ndarray:
    """Propose boxes, best first. The same image always gives the same boxes.

    Args:
        image_bgr: (H, W, 3) or grey (H, W), with values from 0 to 255.
        size: a longer side is shrunk to this for the search. Larger finds smaller objects, in quadratic time.
        max_proposals: how many to return at most.

    Returns:
        (N, 4) float32, in the pixels of `image_bgr`.
    """
    if image_bgr.size == 0 or image_bgr.ndim < 2 or image_bgr.shape[2:] not in ((), (1,), (3,)):
        raise GBDError(f"Selective search expects an (H, W, 3) or (H, W) image, and got shape {image_bgr.shape}.")
    height, width = image_bgr.shape[:2]
    image = np.broadcast_to(np.atleast_3d(image_bgr.clip(0, 255)), (height, width, 3)).astype(np.uint8)
    shrink = min(1.0, size / max(height, width))
    forest = []
    for space, share, k in _SEGMENTATIONS:
        shape = max(1, round(width * shrink * share)), max(1, round(height * shrink * share))
        forest.append(_segment(cv2.cvtColor(cv2.resize(image, shape, interpolation=cv2.INTER_AREA), space), k))
    boxes, ranks = _merge(forest)

    # As in the paper, a random factor on the rank lets some small regions come early.
    order = np.argsort(ranks * np.random.RandomState(0).uniform(size=len(ranks)), kind="stable")
    boxes = (boxes[order] * np.array([width, height] * 2, np.float32)).round()
    _, first = np.unique(boxes, axis=0, return_index=True)
    return boxes[np.sort(first)][:max_proposals]


def _segment(image: np.ndarray, k: float) -> _Regions:
    height, width = image.shape[:2]
    labels = skimage.segmentation.felzenszwalb(image, scale=k, sigma=0.8, min_size=_SMALLEST_REGION)
    pixels = np.bincount(labels.ravel())
    count = len(pixels)

    smooth = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1)
    strength, angle = cv2.cartToPolar(cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1))
    texture = (angle * (4 / np.pi) + 0.5).astype(np.uint8) % 8 * 3 + (strength > 8) + (strength > 32)
    bins = np.dstack([image // (256 // _BINS + 1), texture]) + np.arange(6, dtype=np.uint8) * _BINS
    counts = np.bincount((labels[..., None] * (6 * _BINS) + bins).ravel(), minlength=count * 6 * _BINS)
    histograms = counts.reshape(count, 2, -1) / (3 * pixels[:, None, None])

    spans = scipy.ndimage.find_objects(labels + 1)
    boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in spans]) / ([width, height] * 2)
    across, down = labels[:, 1:] != labels[:, :-1], labels[1:] != labels[:-1]
    pairs = np.hstack([[labels[:, 1:][across], labels[:, :-1][across]], [labels[1:][down], labels[:-1][down]]])
    areas = pixels / labels.size
    return _Regions(*(part.astype(np.float32) for part in (boxes, areas, histograms)), _distinct(pairs, count))  # type: ignore[call-arg]


def _distinct(pairs: np.ndarray, count: int) -> np.ndarray:
    """Each unordered pair of two different regions, once."""
    low, high = np.minimum(*pairs), np.maximum(*pairs)
    codes = np.sort((low * count + high)[low != high])
    return np.stack(np.divmod(codes[np.diff(codes, prepend=-1) > 0], count))


def _union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.hstack([np.minimum(first[:, :2], second[:, :2]), np.maximum(first[:, 2:], second[:, 2:])])


def _similarity(regions: _Regions, weights: np.ndarray) -> np.ndarray:
    """The paper's four similarities, weighted, for every pair."""
    a, b = regions.pairs
    looks = np.einsum("ehb->eh", np.minimum(regions.histograms[a], regions.histograms[b]))
    area = regions.areas[a] + regions.areas[b]
    x1, y1, x2, y2 = _union(regions.boxes[a], regions.boxes[b]).T
    colour, texture, size, fill = weights[a].T
    return colour * looks[:, 0] + texture * looks[:, 1] - size * area - fill * ((x2 - x1) * (y2 - y1) - area)


def _merge(segmentations: list[_Regions]) -> tuple[np.ndarray, np.ndarray]:
    """Merge each segmentation under each strategy. Gives every region's box, and its rank by area in its hierarchy."""
    copies = [regions for regions in segmentations for _ in _STRATEGIES]
    counts = [len(regions.areas) for regions in copies]
    starts = np.cumsum([0, *counts])
    hierarchy = np.repeat(np.arange(len(copies)), counts)
    weights = _STRATEGIES[hierarchy % len(_STRATEGIES)]
    boxes, areas, histograms = (np.concatenate([regions[field] for regions in copies]) for field in range(3))
    pairs = np.hstack([regions.pairs + start for regions, start in zip(copies, starts, strict=False)])

    found = [(boxes.copy(), areas.copy(), hierarchy)]
    while pairs.size:
        order = np.argsort(-_similarity(_Regions(boxes, areas, histograms, pairs), weights), kind="stable")
        ranked = pairs[:, order]
        _, first = np.unique(ranked.T, return_index=True)  # where each region's best pair stands
        a, b = ranked[:, np.bincount(first // 2, minlength=len(order)) == 2]

        share = (areas[b] / (areas[a] + areas[b]))[:, None, None]
        histograms[a] += share * (histograms[b] - histograms[a])
        areas[a] += areas[b]
        boxes[a] = _union(boxes[a], boxes[b])
        found.append((boxes[a], areas[a], hierarchy[a]))
        renamed = np.arange(len(areas))
        renamed[b] = a
        pairs = _distinct(renamed[pairs], len(areas))

    boxes, areas, hierarchy = (np.concatenate(part) for part in zip(*found, strict=True))
    order = np.lexsort((-areas, hierarchy))
    return boxes[order], np.arange(1, len(order) + 1) - np.searchsorted(hierarchy[order], hierarchy[order])
