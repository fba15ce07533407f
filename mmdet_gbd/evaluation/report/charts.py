"""The report's line charts, laid out in the coordinates of an SVG picture."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from mmdet_gbd.evaluation.average_precision import RECALLS
from mmdet_gbd.evaluation.report.metrics import is_share, main_metric

LEFT, RIGHT, TOP, BOTTOM = 46, 466, 12, 232
_MOST_LINES = 6
_PERCENT = 100 * RECALLS

Series = Mapping[str, tuple[Any, Any]]


class Chart(NamedTuple):
    title: str
    x_label: str
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    mark: float | None  # where an upright line points something out


def training_charts(report: Mapping[str, Any]) -> list[Chart]:
    charts, losses, validations = [], report["losses"], report["validations"]
    if losses:
        series = {name: np.transpose(curve) for name, curve in list(losses.items())[:_MOST_LINES]}
        charts.append(_chart("Training loss", "step", {name: (x, y) for name, (x, y) in series.items()}))
    if main := next(filter(None, (main_metric(one["metrics"]) for one in validations)), None):
        unit = "step" if any(one["epoch"] is None for one in validations) else "epoch"
        scale, scores = 100 if is_share(main) else 1, {}
        for key in (main, f"{main}_50", f"{main}_75", main.replace("segm", "bbox")):
            if logged := [one for one in validations if key in one["metrics"]]:
                scores[key] = [one[unit] for one in logged], [scale * one["metrics"][key] for one in logged]
        charts.append(_chart("Score on val", unit, scores, mark=report["described"][unit]))
    return charts


def precision_charts(classes: Sequence[Mapping[str, Any]]) -> list[Chart]:
    """Of the `classes` that have objects."""

    def mean(key: str) -> tuple[np.ndarray, np.ndarray]:
        return _PERCENT, 100 * np.mean([one[key] for one in classes], axis=0)

    title = "Precision, averaged over the classes" if len(classes) > 1 else "Precision"
    charts = [_chart(title, "recall", {"IoU 0.5": mean("curve50"), "IoU 0.75": mean("curve75")}, top=100)]
    if len(classes) > 1:
        commonest = sorted(classes, key=lambda one: -one["objects"])[:_MOST_LINES]
        series = {one["name"]: (_PERCENT, 100 * np.array(one["curve50"])) for one in commonest}
        which = "the commonest classes" if len(classes) > _MOST_LINES else "each class"
        charts.append(_chart(f"Precision of {which}, at IoU 0.5", "recall", series, top=100))
    return charts


def threshold_chart(threshold: Mapping[str, Any]) -> Chart:
    curves = {name: 100 * np.array(values) for name, values in threshold["curves"].items()}
    kept = curves["precision"] > 0  # Above the best hit's score, precision says nothing.
    series = {
        "F1": (RECALLS, curves["f1"]),
        "precision": (RECALLS[kept], curves["precision"][kept]),
        "recall": (RECALLS, curves["recall"]),
    }
    return _chart("What each threshold gives", "score threshold", series, top=100, mark=threshold["best"])


def _chart(title: str, x_label: str, series: Series, top: float | None = None, mark: float | None = None) -> Chart:
    xs, ys = (np.concatenate(values) for values in zip(*series.values(), strict=True))
    end = xs.max() or 1
    x_ticks = MaxNLocator(6, steps=[1, 2, 5, 10], integer=x_label in ("step", "epoch")).tick_values(0, end)
    y_ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(min(ys.min(), 0), top or max(ys.max(), 0) or 1)

    def across(values: Any) -> Any:
        return np.interp(values, (0, end), (LEFT, RIGHT)).round(1).tolist()

    def down(values: Any) -> Any:
        return np.interp(values, (y_ticks[0], y_ticks[-1]), (BOTTOM, TOP)).round(1).tolist()

    return Chart(
        title,
        x_label,
        {name: list(zip(across(x), down(y), strict=True)) for name, (x, y) in series.items()},
        {f"{tick:,.7g}": across(tick) for tick in x_ticks if 0 <= tick <= end * 1.001},
        {f"{tick:.4g}": down(tick) for tick in y_ticks},
        None if mark is None else across(mark),
    )
