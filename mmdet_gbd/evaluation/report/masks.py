"""The report's part on masks: their AP, and examples from the worst fit to the best."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as rle

from mmdet_gbd.evaluation.average_precision import mean_over_classes, picture_weights, weighted_aps
from mmdet_gbd.evaluation.matching import Matches, Rules, Scene, match
from mmdet_gbd.evaluation.report.analysis import rounded, scores_of

_EXAMPLES = 12
_OUTLINE_STEPS = 300  # An outline may stray by one such part of its object's size, which no thumbnail shows.


def analyse_masks(
    scenes: Sequence[Scene], rules: Rules, by_boxes: Matches, classes: Sequence[str], threshold: float
) -> dict[str, Any] | None:
    """None unless there are masks both among the detections and among the labels that count."""
    if any(scene.masks is None for scene in scenes):
        return None
    matches = match(scenes, rules._replace(by_masks=True))
    if not matches.counted.any():
        return None
    aps, objects = weighted_aps(matches, len(classes), picture_weights(matches.pictures))[:, 0], matches.objects
    return {
        "overall": scores_of(mean_over_classes(aps), objects.picture[matches.counted]),
        "only_boxes": int((by_boxes.counted & ~matches.counted).sum()),
        "classes": [
            {"name": name, **scores_of(aps[label], objects.picture[matches.counted & (objects.labels == label)])}
            for label, name in enumerate(classes)
        ],
        "examples": _examples(scenes, by_boxes, matches.counted, classes, threshold),
    }


def _examples(
    scenes: Sequence[Scene], by_boxes: Matches, outlined: np.ndarray, classes: Sequence[str], threshold: float
) -> list[dict[str, Any]]:
    """Of the objects whose box was found, some at evenly spaced ranks of their masks' IoU."""
    found, objects = by_boxes.found, by_boxes.objects
    labelled = [mask for scene in scenes for mask in scene.object_masks or ()]
    pairs = []
    for row in np.flatnonzero(outlined & (by_boxes.finder >= 0)):
        if found.scores[finder := by_boxes.finder[row]] >= threshold:
            mask = (scenes[objects.picture[row]].masks or ())[found.place[finder]]
            pairs.append((float(rle.iou([mask], [labelled[row]], [0])[0, 0]), row, mask))
    pairs.sort(key=lambda pair: pair[0])
    ranks = np.linspace(0, len(pairs) - 1, min(len(pairs), _EXAMPLES)).round().astype(int)
    return [
        {
            "path": scenes[objects.picture[row]].path,
            "class": classes[objects.labels[row]],
            "box": rounded(objects.boxes[row], 1),
            "iou": rounded(iou),
            "detected": _outline(mask),
            "labelled": _outline(labelled[row]),
        }
        for iou, row, mask in (pairs[rank] for rank in ranks)
    ]


def _outline(mask: dict) -> list[list[int]]:
    """Lists of x y pairs, through the pixels along each outer edge and hole."""
    contours, _ = cv2.findContours(rle.decode(mask).T, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)  # Columns come first.
    slack = float(rle.toBbox(mask)[2:].max()) / _OUTLINE_STEPS
    return [cv2.approxPolyDP(contour, slack, True)[:, 0, ::-1].ravel().tolist() for contour in contours]
