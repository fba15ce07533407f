"""The score threshold with the best F1: one for all classes, with objects found at IoU 0.5."""

from collections.abc import Sequence

import numpy as np

from mmdet_gbd.evaluation.matching import HIT, IGNORED, Matches, Rules, Scene, match


def best_f1_threshold(scenes: Sequence[Scene], rules: Rules | None = None) -> float | None:
    """The threshold for a split's detections and labels, or None if no detection finds an object."""
    return threshold_of(match(scenes, rules)) if scenes else None


def threshold_of(matches: Matches) -> float | None:
    """A short decimal between the last score to keep and the next, so that `>` and `>=` keep the same detections."""
    levels = np.unique(matches.found.scores)[::-1]
    f1 = quality_at(matches, levels)["f1"]
    if not f1.any():
        return None
    best = int(f1.argmax())
    high, low = float(levels[best]), float(levels[best + 1]) if best + 1 < len(levels) else 0.0
    middle = (high + low) / 2
    # Scores are compared as float32, in which the decimal must still lie between the two.
    decimals = (round(middle, digits) for digits in range(2, 9))
    return next((value for value in decimals if low < float(np.float32(value)) < high), high)


def quality_at(matches: Matches, thresholds: np.ndarray) -> dict[str, np.ndarray]:
    """`precision`, `recall` and `f1` of the detections that score at least each threshold. Keeping none gives 0."""
    scores, objects = matches.found.scores, int(matches.counted.sum())
    hits, kept = (
        np.count_nonzero(rows) - np.searchsorted(np.sort(scores[rows]), thresholds)
        for rows in (matches.outcome == HIT, matches.outcome != IGNORED)
    )
    return {
        "precision": hits / np.maximum(kept, 1),
        "recall": hits / max(objects, 1),
        "f1": 2 * hits / np.maximum(kept + objects, 1),
    }
