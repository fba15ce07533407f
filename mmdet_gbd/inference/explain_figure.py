"""An `Explanation` as a figure."""

import io
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke

from mmdet_gbd.errors import GBDError
from mmdet_gbd.inference.drawing import name_and_font
from mmdet_gbd.inference.results import Explanation
from mmdet_gbd.outputs import write_output

_FORMATS = (".jpg", ".jpeg", ".png", ".pdf", ".svg")
_COLOURS = ("#f0e442", "#e69f00", "#56b4e9", "#cc79a7", "#009e73", "#d55e00")  # Okabe and Ito's, for any colour vision
_SHOWN_SIDE = 1200


def save_figure(explanation: Explanation, path: str | Path) -> None:
    """Draw the contexts on the picture, the gates of each link, and the scores with messages cut."""
    suffix = Path(path).suffix.lower()
    if suffix not in _FORMATS:
        raise GBDError(f"{path}: expected a name that ends in one of {', '.join(_FORMATS)}.")
    figure: Any = Figure(figsize=(11, 6), dpi=110, layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(1.1, 1))
    upper, lower = right.subfigures(2, 1, height_ratios=(1.6, 1))
    _draw_contexts(left.subplots(), explanation)
    _draw_gates(upper, explanation)
    _draw_cuts(lower.subplots(), explanation)
    content = io.BytesIO()  # Writing to a file itself, Pillow does not report a write that a full disk cuts short.
    figure.savefig(content, format=suffix[1:])
    with write_output(path) as scratch:
        scratch.write_bytes(content.getvalue())


def _colours(explanation: Explanation) -> list[str]:
    return [_COLOURS[k % len(_COLOURS)] for k in range(len(explanation.scales))]


def _draw_contexts(axes: Any, explanation: Explanation) -> None:
    height, width = explanation.pixels.shape[:2]
    shrink = min(1, _SHOWN_SIDE / max(height, width))
    shown = cv2.resize(explanation.pixels, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    axes.imshow(shown[..., ::-1], extent=(0, width, height, 0))

    def outline(box: np.ndarray, label: str, **style: Any) -> None:
        edge = [withStroke(linewidth=3.2, foreground="black")]
        shape = Rectangle(tuple(box[:2]), *box[2:] - box[:2], fill=False, lw=2, path_effects=edge, label=label, **style)
        axes.add_patch(shape)

    for box, scale, colour in zip(explanation.contexts, explanation.scales, _colours(explanation), strict=True):
        outline(box, f"{scale:g}x", color=colour)
    outline(explanation.box, "detection", color="white", linestyle="--")
    # Contexts are not clipped, so the view holds all of them, and leaves out what is far from them.
    low, high = explanation.contexts[:, :2].min(axis=0), explanation.contexts[:, 2:].max(axis=0)
    margin = (high - low).max() * 0.02 + 1
    reach = (high - low).max() / 2
    low, high = (
        np.minimum(low - margin, (low - reach).clip(0)),
        np.maximum(high + margin, (high + reach).clip(0, (width, height))),
    )
    axes.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]))
    axes.set_axis_off()
    name, font = name_and_font(explanation.name, explanation.label)
    axes.set_title(f"{name} {explanation.score:.3f}", font=Path(font), fontsize=15, parse_math=False)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=5, frameon=False, columnspacing=1, handlelength=1.2)


def _draw_gates(panel: Any, explanation: Explanation) -> None:
    if explanation.outward_gates is None or explanation.inward_gates is None:
        panel.text(0.5, 0.5, "This block has no gates: every message passes whole.", ha="center")
        return
    panel.suptitle("How far each gate is open (0 shut, 1 open)")
    gates = np.stack([explanation.outward_gates, explanation.inward_gates])
    grid = panel.subplots(*gates.shape[:2], squeeze=False)
    for (way, link), axes in np.ndenumerate(grid):
        shown = axes.imshow(gates[way, link], vmin=gates.min(), vmax=gates.max(), cmap="viridis")
        small, large = explanation.scales[link : link + 2]
        axes.set_title(f"{small:g}x {'→←'[way]} {large:g}x: {gates[way, link].mean():.2f}", fontsize=10)
        axes.set(xticks=[], yticks=[], ylabel="" if link else ("outward", "inward")[way])
    panel.colorbar(shown, ax=grid, shrink=0.85)


def _draw_cuts(axes: Any, explanation: Explanation) -> None:
    scores = np.array([*explanation.cut_scores, explanation.silent_score])
    changes = scores - explanation.score
    bars = axes.barh(range(len(scores)), changes, color=[*_colours(explanation), "grey"], edgecolor="black", lw=0.5)
    texts = [f"{change:+.3f} (to {score:.3f})" for change, score in zip(changes, scores, strict=True)]
    axes.bar_label(bars, texts, padding=4, fontsize=9)
    axes.axvline(0, color="black", lw=0.8)
    low, high = min(changes.min(), 0), max(changes.max(), 0)
    room = max(high - low, 0.01) * (0.95 if low < 0 <= changes.max() else 0.5)
    axes.set_xlim(low - room * (1 if low < 0 else 0.05), high + room * (1 if changes.max() >= 0 else 0.05))
    axes.set_yticks(range(len(scores)), [*(f"{scale:g}x" for scale in explanation.scales), "all"])
    axes.locator_params("x", nbins=5)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title("Change in score when a context's messages are cut")
