"""The confusion matrix at a size that can be read."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

_MOST_CLASSES = 20


class ConfusionTable(NamedTuple):
    """Rows are labels and columns detections: `names`, then the `others` together if there are any, then none."""

    names: list[str]
    others: int
    counts: list[list[int]]
    mix_ups: list[dict[str, Any]]  # the largest cells between two different classes


def confusion_table(analysis: Mapping[str, Any]) -> ConfusionTable:
    """Of many classes, those that are mixed up most get their own row, and after them those with most mistakes."""
    cells = sorted(analysis["confusion"], key=lambda cell: -cell["count"])
    wrong = [cell for cell in cells if cell["labelled"] != cell["detected"]]
    mix_ups = [cell for cell in wrong if None not in (cell["labelled"], cell["detected"])]
    ranked = dict.fromkeys(cell[side] for cell in (*mix_ups, *wrong, *cells) for side in ("labelled", "detected"))
    present = [name for name in ranked if name is not None]
    names = [one["name"] for one in analysis["classes"] if one["name"] in present[:_MOST_CLASSES]]
    others = max(len(present) - _MOST_CLASSES, 0)
    places: dict[str | None, int] = {name: place for place, name in enumerate(names)}
    places[None] = len(names) + bool(others)
    counts = np.zeros((places[None] + 1,) * 2, int)
    for cell in cells:
        counts[places.get(cell["labelled"], len(names)), places.get(cell["detected"], len(names))] += cell["count"]
    return ConfusionTable(names, others, counts.tolist(), mix_ups[:5])
