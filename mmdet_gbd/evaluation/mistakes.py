"""The kinds of mistake at IoU 0.5, what each costs, and which classes are taken for which.

The kinds, and the idea of mending one kind at a time, are those of TIDE (Bolya et al., ECCV 2020).
D detections, G objects, K classes.
"""

import numpy as np

from mmdet_gbd.evaluation.average_precision import precision_curve, ranked_by_class
from mmdet_gbd.evaluation.matching import FALSE, HIT, IGNORED, IOUS, Matches

KINDS = ("wrong_class", "loose_box", "wrong_class_and_box", "duplicate", "background", "missed")
WRONG_CLASS, LOOSE_BOX, WRONG_CLASS_AND_BOX, DUPLICATE, BACKGROUND, MISSED = range(len(KINDS))
_TOUCHING = 0.1
_UNLABELLED = 0.3


def kinds_of(matches: Matches) -> np.ndarray:
    """(D,): each false detection's place in `KINDS`, and -1 for the others."""
    own, other = matches.found.own_iou, matches.found.other_iou
    tests = {
        -1: matches.outcome != FALSE,
        WRONG_CLASS: (other >= IOUS[0]) & (other > own),
        DUPLICATE: own >= IOUS[0],
        LOOSE_BOX: own >= _TOUCHING,
        WRONG_CLASS_AND_BOX: other >= _TOUCHING,
    }
    return np.select(list(tests.values()), list(tests), BACKGROUND)


def unfound(matches: Matches, kept: np.ndarray) -> np.ndarray:
    """(G,): the objects that count, and that none of the `kept` (D,) detections finds."""
    return matches.counted & ~np.append(kept, False)[matches.finder]


def count_mistakes(matches: Matches, kept: np.ndarray) -> np.ndarray:
    """How many of each of `KINDS` there are with the `kept` detections."""
    kinds = kinds_of(matches)[kept]
    counts = np.bincount(kinds[kinds >= 0], minlength=len(KINDS))
    counts[MISSED] = _missed(matches, kept).sum()
    return counts


def mistake_costs(matches: Matches, classes: int) -> np.ndarray:
    """How much AP50 rises when each of `KINDS` alone is mended. The split must have an object that counts."""
    found, objects, kinds = matches.found, matches.objects, kinds_of(matches)
    everything = np.ones(len(kinds), bool)
    totals = np.bincount(objects.labels[matches.counted], minlength=classes)

    def ap50(outcome: np.ndarray, labels: np.ndarray, left: np.ndarray) -> float:
        ranked = zip(ranked_by_class(found.scores, labels, classes), left, totals, strict=True)
        # A class whose objects were all missed has nothing left to get wrong.
        return float(np.mean([precision_curve(outcome[rows], n).mean() if n else 1 for rows, n, had in ranked if had]))

    mended = []
    for kind in range(MISSED):
        outcome, labels = np.where(kinds == kind, IGNORED, matches.outcome), found.labels.copy()
        if kind in (WRONG_CLASS, LOOSE_BOX):
            rows, theirs = _claims(matches, kinds == kind, unfound(matches, everything))
            outcome[rows], labels[rows] = HIT, objects.labels[theirs]
        mended.append(ap50(outcome, labels, totals))
    missed = np.bincount(objects.labels[_missed(matches, everything)], minlength=classes)
    mended.append(ap50(matches.outcome, found.labels, totals - missed))
    return np.array(mended) - ap50(matches.outcome, found.labels, totals)


def confusions(matches: Matches, classes: int, kept: np.ndarray) -> list[tuple[int, int, int]]:
    """The confusion matrix's cells that are not 0, as (labelled class, detected class, count). K stands for none."""
    found, objects = matches.found, matches.objects
    left, false = unfound(matches, kept), kept & (matches.outcome == FALSE)
    rows, theirs = _claims(matches, kept & (kinds_of(matches) == WRONG_CLASS), left)
    left[theirs] = false[rows] = False
    hits = found.labels[kept & (matches.outcome == HIT)]
    labelled = np.concatenate([hits, objects.labels[theirs], objects.labels[left], np.full(false.sum(), classes)])
    detected = np.concatenate([hits, found.labels[rows], np.full(left.sum(), classes), found.labels[false]])
    cells, counts = np.unique(labelled * (classes + 1) + detected, return_counts=True)
    return list(zip((cells // (classes + 1)).tolist(), (cells % (classes + 1)).tolist(), counts.tolist(), strict=True))


def unlabelled(matches: Matches, kept: np.ndarray) -> np.ndarray:
    """The rows of the `kept` detections that no labelled box is close to, best first."""
    rows = np.flatnonzero(kept & (matches.outcome == FALSE) & (matches.found.any_iou < _UNLABELLED))
    return rows[np.argsort(-matches.found.scores[rows], kind="stable")]


def _claims(matches: Matches, among: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each `wanted` object that a wrong class or loose box `among` the detections is on: the best, and itself."""
    rows = np.flatnonzero(among)
    targets = np.where(kinds_of(matches) == WRONG_CLASS, matches.found.other, matches.found.own)[rows]
    theirs, firsts = np.unique(targets, return_index=True)
    return rows[firsts[wanted[theirs]]], theirs[wanted[theirs]]


def _missed(matches: Matches, kept: np.ndarray) -> np.ndarray:
    """(G,): the unfound objects that do not even have a wrong class or a loose box on them."""
    left = unfound(matches, kept)
    left[_claims(matches, kept & np.isin(kinds_of(matches), (WRONG_CLASS, LOOSE_BOX)), left)[1]] = False
    return left
