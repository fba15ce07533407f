"""All that the report says of one split's detections, as JSON's types. `docs/report.md` lists the keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mmdet_gbd.evaluation import mistakes
from mmdet_gbd.evaluation.average_precision import (
    AT_50,
    AT_75,
    RECALLS,
    RESAMPLES,
    mean_over_classes,
    picture_weights,
    precision_curve,
    ranked_by_class,
    weighted_aps,
)
from mmdet_gbd.evaluation.matching import FALSE, HIT, SIZES, Matches
from mmdet_gbd.evaluation.threshold import quality_at, threshold_of

MEASURES = ("AP", "AP50", "AP75")
FEWEST_PICTURES = 5  # Resampling fewer says little, and one picture would give an interval of no width.
FALLBACK_THRESHOLD = 0.3
_WORST_PICTURES, _MOST_BOXES, _UNLABELLED_SHOWN = 9, 300, 18


def analyse(matches: Matches, classes: Sequence[str], paths: Sequence[str]) -> dict[str, Any]:
    """`matches` must have an object that counts. `paths` name its pictures."""
    best = threshold_of(matches)
    threshold = FALLBACK_THRESHOLD if best is None else best
    kept = matches.found.scores >= threshold
    aps = weighted_aps(matches, len(classes), picture_weights(matches.pictures))
    means, objects = mean_over_classes(aps), matches.objects
    sizes = {name: scores_of(means[s], objects.picture[objects.counted[:, s]]) for s, name in enumerate(SIZES)}
    costs, counts = mistakes.mistake_costs(matches, len(classes)), mistakes.count_mistakes(matches, kept)
    names = [*classes, None]
    suspects = mistakes.unlabelled(matches, kept)
    return {
        "pictures": matches.pictures,
        "detections": len(kept),
        "ignored": int((~matches.counted).sum()),
        "resamples": RESAMPLES,
        "overall": sizes.pop("all"),
        "sizes": sizes,
        "classes": _by_class(matches, classes, aps[:, 0], kept),
        "threshold": {
            "best": best,
            "used": threshold,
            **{name: rounded(values[0]) for name, values in quality_at(matches, np.array([threshold])).items()},
            "curves": {name: rounded(values) for name, values in quality_at(matches, RECALLS).items()},
        },
        "mistakes": {
            kind: {"cost": rounded(cost), "count": int(count)}
            for kind, cost, count in zip(mistakes.KINDS, costs, counts, strict=True)
        },
        "confusion": [
            {"labelled": names[row], "detected": names[column], "count": count}
            for row, column, count in mistakes.confusions(matches, len(classes), kept)
        ],
        "worst_pictures": _worst_pictures(matches, classes, paths, kept),
        "unlabelled": {
            "count": len(suspects),
            "best": [
                {"path": paths[matches.found.picture[row]], **_detection(matches, classes, row)}
                for row in suspects[:_UNLABELLED_SHOWN]
            ],
        },
    }


def scores_of(aps: np.ndarray, pictures_of_objects: np.ndarray) -> dict[str, Any]:
    """From (3, B) of `weighted_aps`."""
    pictures = len(np.unique(pictures_of_objects))
    scores: dict[str, Any] = {"objects": len(pictures_of_objects), "pictures": pictures}
    for name, values in zip(MEASURES, aps, strict=True):
        interval = _interval(values[0], values[1:]) if pictures >= FEWEST_PICTURES else None
        scores[name] = {"value": rounded(values[0]), "interval": interval} if pictures else None
    return scores


def _interval(value: float, resampled: np.ndarray) -> list[float] | None:
    """The resamplings' spread, laid around `value`. Their own median is too high where classes are rare."""
    low, median, high = np.nanquantile(resampled, (0.025, 0.5, 0.975))
    ends = rounded(np.clip(value + np.array([low, high]) - median, 0, 1))
    return ends if ends[0] < ends[1] else None


def _by_class(matches: Matches, classes: Sequence[str], aps: np.ndarray, kept: np.ndarray) -> list[dict[str, Any]]:
    found, objects, entries = matches.found, matches.objects, []
    for label, rows in enumerate(ranked_by_class(found.scores, found.labels, len(classes))):
        scores = scores_of(aps[label], objects.picture[matches.counted & (objects.labels == label)])
        outcomes = matches.outcome[rows[kept[rows]]].tolist()
        hits, false = outcomes.count(HIT), outcomes.count(FALSE)
        curves = {
            name: rounded(precision_curve(matches.outcomes[rows, 0, at], total), 3)
            if (total := scores["objects"])
            else None
            for name, at in (("curve50", AT_50), ("curve75", AT_75))
        }
        entries.append({"name": classes[label], **scores, "found": hits, "false": false, **curves})
    return entries


def _worst_pictures(
    matches: Matches, classes: Sequence[str], paths: Sequence[str], kept: np.ndarray
) -> list[dict[str, Any]]:
    found, objects, kinds = matches.found, matches.objects, mistakes.kinds_of(matches)
    hits, false, left = kept & (matches.outcome == HIT), kept & (kinds >= 0), mistakes.unfound(matches, kept)
    faults = np.bincount(np.append(found.picture[false], objects.picture[left]), minlength=matches.pictures)
    entries = []
    for picture in np.argsort(-faults, kind="stable")[: min(_WORST_PICTURES, np.count_nonzero(faults))].tolist():
        right, wrong = (np.flatnonzero(rows & (found.picture == picture)).tolist() for rows in (hits, false))
        lost, ignored = (
            np.flatnonzero(rows & (objects.picture == picture)).tolist() for rows in (left, ~matches.counted)
        )
        boxes = {
            "found": [_detection(matches, classes, row) for row in right[:_MOST_BOXES]],
            "false": [
                _detection(matches, classes, row) | {"kind": mistakes.KINDS[kinds[row]]} for row in wrong[:_MOST_BOXES]
            ],
            "not_found": [_object(matches, classes, row) for row in lost[:_MOST_BOXES]],
            "ignored": [_object(matches, classes, row) for row in ignored[:_MOST_BOXES]],
        }
        counts = {"found": len(right), "false": len(wrong), "not_found": len(lost)}
        entries.append({"path": paths[picture], **counts, "boxes": boxes})
    return entries


def _detection(matches: Matches, classes: Sequence[str], row: int) -> dict[str, Any]:
    found = matches.found
    return {
        "class": classes[found.labels[row]],
        "box": rounded(found.boxes[row], 1),
        "score": rounded(found.scores[row]),
    }


def _object(matches: Matches, classes: Sequence[str], row: int) -> dict[str, Any]:
    return {"class": classes[matches.objects.labels[row]], "box": rounded(matches.objects.boxes[row], 1)}


def rounded(values: Any, digits: int = 5) -> Any:
    return np.round(values, digits).tolist()
