"""Whether proposals fit their images."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mmdet_gbd.errors import GBDError
from mmdet_gbd.evaluation.recall import first_hits, proposal_recall
from mmdet_gbd.proposals.formats import Images, from_xywh

_MEASURED, _DIAGNOSED = 5000, 200  # images, spread evenly over a larger dataset
_LEAST_REAL_RECALL = 0.1


def _size(image: Mapping[str, Any]) -> np.ndarray:
    return np.array([image.get("width", np.inf), image.get("height", np.inf)] * 2, np.float32)


_MISREADINGS: dict[str, Callable[[np.ndarray, Mapping[str, Any]], np.ndarray]] = {
    "x and y are swapped": lambda boxes, _: boxes[:, [1, 0, 3, 2]],
    "the boxes are x, y, width, height": lambda boxes, _: from_xywh(boxes),
    "the coordinates are shares of the image, not pixels": lambda boxes, image: (
        boxes * np.nan_to_num(_size(image), posinf=1)
    ),
}


def _objects(image: Mapping[str, Any]) -> np.ndarray:
    boxes = [instance["bbox"] for instance in image.get("instances", []) if not instance.get("ignore_flag")]
    return np.array(boxes, np.float32).reshape(-1, 4)


def _spread(images: Images, boxes: Sequence[np.ndarray], most: int) -> list[tuple[Mapping[str, Any], np.ndarray]]:
    rows = np.linspace(0, len(images), min(most, len(images)), endpoint=False, dtype=int)
    return [(images[row], boxes[row]) for row in rows]


def describe(images: Images, boxes: Sequence[np.ndarray]) -> str:
    """One line on the number and recall of a dataset's proposals."""
    recall = proposal_recall((_objects(image), found) for image, found in _spread(images, boxes, _MEASURED))
    counts = f"{len(images):,} images, {sum(map(len, boxes)) / max(1, len(images)):,.0f} proposals an image"
    if not recall:
        return f"{counts}; no objects to measure recall on"
    sample = f" on {_MEASURED:,} of the images" if len(images) > _MEASURED else ""
    return f"{counts}; recall (IoU 0.5){sample}: " + ", ".join(f"{share:.1%} at {at}" for at, share in recall.items())


def check_plausible(images: Images, boxes: Sequence[np.ndarray], origin: str) -> None:
    """Refuse imported proposals that cannot be meant as they were read, and name the likely cause.

    Thousands of misread boxes still cover many objects by chance, so a reading is also compared with the usual others.
    """
    sample = _spread(images, boxes, _DIAGNOSED)

    def judge(reread: Callable) -> tuple[np.ndarray, float]:
        """Which objects are covered, and the share of boxes that are inside out or well outside their image."""
        read = [(image, reread(found, image)) for image, found in sample]
        odd = [
            ((found > 1.05 * _size(image) + 1).any(1) | (found[:, 2:] < found[:, :2]).any(1)) for image, found in read
        ]
        covered = np.isfinite(first_hits((_objects(image), found) for image, found in read))
        return covered, sum(map(np.sum, odd)) / max(1, sum(map(len, odd)))

    covered, odd = judge(lambda found, _: found)
    too_low = covered.sum() < _LEAST_REAL_RECALL * len(covered)
    problem = f"{origin}: the proposals cover {covered.sum()} of {len(covered)} objects checked"
    for cause, reread in _MISREADINGS.items():
        other, other_odd = judge(reread)
        gain = int(other.sum() - covered.sum())
        beyond_chance = gain > 3 * np.sqrt((other != covered).sum())
        if beyond_chance or (too_low and gain > len(covered) / 2) or (gain >= 0 and odd > 0.05 and other_odd == 0):
            raise GBDError(
                f"{problem}, and {odd:.0%} of them do not fit their image. Most likely {cause}: read that way, they "
                f"cover {other.sum()}. Check the format."
            )
    if too_low:
        raise GBDError(f"{problem}, too few to be real. They may be for other images, another order or resized copies.")
