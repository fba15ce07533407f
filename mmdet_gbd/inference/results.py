"""What `Detector` and `explain` return.

D detections, R regions, N classes, F features, S pooled size. K contexts, from the smallest to the largest; link i
joins contexts i and i + 1. Boxes are x1 y1 x2 y2 in the picture's own pixels.
"""

from dataclasses import dataclass

import numpy as np

from mmdet_gbd.tiling import PatchMasks


@dataclass(frozen=True)
class Detections:
    """One picture's detections, best first. `labels` index the detector's `classes`."""

    boxes: np.ndarray  # (D, 4)
    scores: np.ndarray  # (D,)
    labels: np.ndarray  # (D,)
    names: list[str]
    masks: np.ndarray | PatchMasks | None = None  # (D, H, W), from a model with a mask head

    def __len__(self) -> int:
        return len(self.scores)


@dataclass(frozen=True)
class RegionScores:
    """The head's predictions for a caller's boxes, row for row."""

    scores: np.ndarray  # (R, N + 1), with the background last
    boxes: np.ndarray  # (R, N, 4): each class's refinement of the box
    features: np.ndarray  # (R, F): what the classifier sees


@dataclass(frozen=True)
class Explanation:
    """What the block did for one detection. Scores are the whole head's, for the detection's class.

    A gate's map is its mean over channels, and over blocks if several are stacked. Ungated blocks have None.
    """

    pixels: np.ndarray
    name: str
    label: int
    score: float
    box: np.ndarray  # (4,): the detection
    scales: list[float]  # K: each context's size over the proposal's
    contexts: np.ndarray  # (K, 4), around the proposal that the detection came from
    outward_gates: np.ndarray | None  # (K - 1, S, S): from context i to i + 1
    inward_gates: np.ndarray | None  # (K - 1, S, S): from context i + 1 to i
    cut_scores: list[float]  # K: the score when that context sends nothing
    silent_score: float  # the score when none does

    def __str__(self) -> str:
        rows = [f"{self.name} {self.score:.3f} at x1 y1 x2 y2 = {' '.join(f'{side:.0f}' for side in self.box)}"]
        rows.append("context  gate outward  gate inward  score without its messages")
        for k, (scale, score) in enumerate(zip(self.scales, self.cut_scores, strict=True)):
            gates = _mean_text(self.outward_gates, k), _mean_text(self.inward_gates, k - 1)
            rows.append(f"{f'{scale:g}x':7}  {gates[0]:12}  {gates[1]:11}  {score:.3f} ({score - self.score:+.3f})")
        rows.append(f"{'all':36}{self.silent_score:.3f} ({self.silent_score - self.score:+.3f})")
        return "\n".join(rows)


def _mean_text(gates: np.ndarray | None, link: int) -> str:
    return f"{gates[link].mean():.2f}" if gates is not None and 0 <= link < len(gates) else "-"
