"""COCO's average precision, on a split as it is and on resamplings of its pictures.

K classes, S sizes, P pictures, H hits, and B ways to weigh the pictures, of which the first is the split itself.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_matrix

from mmdet_gbd.evaluation.matching import FALSE, HIT, IOUS, SIZES, Matches

RECALLS = np.linspace(0, 1, 101)
RESAMPLES = 200
AT_50, AT_75 = 0, 5  # places in `IOUS`


def ranked_by_class(scores: np.ndarray, labels: np.ndarray, classes: int) -> Iterator[np.ndarray]:
    """The rows of each class, best first. Equal scores keep their order."""
    order = np.lexsort((-scores, labels))
    yield from np.split(order, np.searchsorted(labels[order], np.arange(1, classes)))


def precision_curve(outcome: np.ndarray, objects: int) -> np.ndarray:
    """The best precision at or beyond each of `RECALLS`, from the outcomes of one class's detections, best first."""
    ranks = np.flatnonzero(outcome[(outcome == HIT) | (outcome == FALSE)] == HIT) + 1
    hits = np.arange(1, len(ranks) + 1)
    return np.append(_envelope(hits / ranks), 0)[np.searchsorted(hits / objects, RECALLS)]


def picture_weights(pictures: int, seed: int = 0) -> np.ndarray:
    """(P, B): ones, and then how often each resampling draws each picture."""
    draws = np.random.default_rng(seed).multinomial(pictures, np.full(pictures, 1 / pictures), RESAMPLES)
    return np.ascontiguousarray(np.vstack([np.ones(pictures), draws]).T, np.float32)


def weighted_aps(matches: Matches, classes: int, weights: np.ndarray) -> np.ndarray:
    """(K, S, 3, B): AP, AP50 and AP75, where a picture counts as often as its weight says. NaN without objects."""
    found, objects = matches.found, matches.objects
    aps = np.full((classes, len(SIZES), 3, weights.shape[1]), np.nan)
    for label, rows in enumerate(ranked_by_class(found.scores, found.labels, classes)):
        pictures, outcomes, theirs = found.picture[rows], matches.outcomes[rows], objects.labels == label
        for size in np.flatnonzero(objects.counted[theirs].any(0)):
            totals = weights[objects.picture[theirs & objects.counted[:, size]]].sum(0, dtype=float)
            by_iou = np.array([_weighted_ap(outcomes[:, size, t], pictures, weights, totals) for t in range(len(IOUS))])
            aps[label, size] = np.where(totals > 0, [by_iou.mean(0), by_iou[AT_50], by_iou[AT_75]], np.nan)
    return aps


def mean_over_classes(aps: np.ndarray) -> np.ndarray:
    """Over the first axis, of the classes that have objects. NaN where none has."""
    with np.errstate(invalid="ignore"):
        return np.nansum(aps, 0) / np.isfinite(aps).sum(0)


def _weighted_ap(outcome: np.ndarray, pictures: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """(B,). Precision matters only at the hits, so the false detections between two hits are summed as one row."""
    hits, false = np.flatnonzero(outcome == HIT), np.flatnonzero(outcome == FALSE)
    if not len(hits):
        return np.zeros(len(totals))
    ends = np.append(0, np.searchsorted(false, hits))
    gaps = csr_matrix((np.ones(ends[-1], np.float32), pictures[false[: ends[-1]]], ends), (len(hits), len(weights)))
    right, wrong = weights[pictures[hits]].cumsum(0), (gaps @ weights).cumsum(0)  # (H, B)
    reached = np.searchsorted(RECALLS, (right / np.maximum(totals, 1)).T, side="right").T
    return (_envelope(right / np.maximum(right + wrong, 1)) * np.diff(reached, axis=0, prepend=0)).sum(0) / len(RECALLS)


def _envelope(precision: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(precision[::-1])[::-1]
