"""The metrics that the evaluator logged: which one leads, and whether the report's own figures agree with them."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

_COCO_NAMES = {
    "bbox_mAP": ("all", "AP"),
    "bbox_mAP_50": ("all", "AP50"),
    "bbox_mAP_75": ("all", "AP75"),
    "bbox_mAP_s": ("small", "AP"),
    "bbox_mAP_m": ("medium", "AP"),
    "bbox_mAP_l": ("large", "AP"),
}
_LOGGED_TO = 0.001


class Comparison(NamedTuple):
    """One of COCO's metrics, as logged under `key` and as the report computed it."""

    key: str
    size: str
    measure: str
    logged: float
    ours: dict[str, Any]

    @property
    def agrees(self) -> bool:
        return abs(self.logged - self.ours["value"]) <= _LOGGED_TO


def finite_metrics(metrics: Mapping[str, Any] | None) -> dict[str, float]:
    return {
        key: float(value) for key, value in (metrics or {}).items() if isinstance(value, Real) and math.isfinite(value)
    }


def main_metric(metrics: Mapping[str, Any]) -> str | None:
    """The first key that ends in `mAP`, or else the first. With `classwise`, COCO's own first key is one class's."""
    return next((key for key in metrics if key.endswith("mAP")), next(iter(metrics), None))


def main_score(metrics: Mapping[str, float]) -> float:
    """The value by which validations are ranked. COCO's metric gives none when nothing is detected."""
    key = main_metric(metrics)
    return -math.inf if key is None else metrics[key]


def main_name(metrics: Mapping[str, float]) -> str:
    return "mask AP" if (main_metric(metrics) or "").endswith("segm_mAP") else "AP"


def in_brief(metrics: Mapping[str, float]) -> str:
    """The main score and its AP50, out of 100. Where that is of masks, the AP of the boxes follows."""
    main = main_metric(metrics) or ""
    parts = {main_name(metrics): max(0.0, main_score(metrics)), "AP50": metrics.get(f"{main}_50")}
    if "segm" in main:
        parts["box AP"] = metrics.get(main.replace("segm", "bbox"))
    return ", ".join(f"{name} {100 * value:.1f}" for name, value in parts.items() if value is not None)


def is_share(key: str) -> bool:
    """Whether a metric is an average precision or recall, which the page gives out of 100."""
    name = key.rpartition("/")[2]
    return "AP" in name or name.startswith(("AR", "recall@")) or name.endswith("_precision")


def compare_with_coco(metrics: Mapping[str, float], analysis: Mapping[str, Any]) -> list[Comparison]:
    sizes, comparisons = {"all": analysis["overall"], **analysis["sizes"]}, []
    for key, logged in metrics.items():
        size, measure = _COCO_NAMES.get(key.rpartition("/")[2], ("", ""))
        if size and sizes[size][measure] and logged >= 0:  # COCO logs -1 for what it has not computed.
            comparisons.append(Comparison(key, size, measure, logged, sizes[size][measure]))
    return comparisons
