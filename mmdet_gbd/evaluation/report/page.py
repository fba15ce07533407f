"""The report as one HTML page, which runs no script and fetches nothing."""

import functools
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import jinja2

from mmdet_gbd.evaluation.report import charts, words
from mmdet_gbd.evaluation.report.analysis import FEWEST_PICTURES, MEASURES
from mmdet_gbd.evaluation.report.confusion_table import confusion_table
from mmdet_gbd.evaluation.report.metrics import Comparison, compare_with_coco, is_share, main_metric
from mmdet_gbd.evaluation.report.thumbnails import Thumbnail

_MEANINGS = {"AP": "averaged over IoU 0.5 to 0.95", "AP50": "boxes that fit roughly", "AP75": "boxes that fit well"}


class Card(NamedTuple):
    name: str
    value: str
    meaning: str
    interval: list[float] | None = None


def render(report: Mapping[str, Any], thumbnails: Mapping[tuple[str, int], Thumbnail]) -> str:
    """The page for the content of a `report.json`."""
    parts: dict[str, Any] = {}
    if analysis := report["analysis"]:
        classes = sorted((one for one in analysis["classes"] if one["objects"]), key=lambda one: one["AP"]["value"])
        parts = {
            "classes": classes,
            "confusion": confusion_table(analysis),
            "precision_charts": charts.precision_charts(classes),
            "threshold_chart": charts.threshold_chart(analysis["threshold"]),
        }
    return _template().render(
        **report,
        **parts,
        cards=_headline(report),
        cautions=list(words.cautions(report)),
        tips=list(words.tips(report)),
        training_charts=charts.training_charts(report),
        thumbnails=thumbnails,
    )


def _headline(report: Mapping[str, Any]) -> list[Card]:
    """The evaluator's own values come first. They have an interval where the report's method gives the same value."""
    metrics, analysis = report["metrics"], report["analysis"]
    coco = [one for one in compare_with_coco(metrics, analysis) if one.size == "all"] if analysis else []
    cards = [
        Card(
            one.measure, words.points(one.logged), _MEANINGS[one.measure], one.ours["interval"] if one.agrees else None
        )
        for one in coco
    ]
    main = main_metric(metrics)
    if key := next((key for key in metrics if key.endswith("segm_mAP")), None):
        ours = ((analysis or {}).get("masks") or {}).get("overall", {}).get("AP")
        agrees = ours and Comparison(key, "all", "AP", metrics[key], ours).agrees
        interval = ours["interval"] if ours and agrees else None
        cards = [card._replace(name=f"Box {card.name}") for card in cards]
        cards.insert(0, Card("Mask AP", _metric_text(key, metrics[key]), _MEANINGS["AP"], interval))
    if main and main not in [key, *(one.key for one in coco)]:
        cards.insert(0, Card(main, _metric_text(main, metrics[main]), "the run's own metric"))
    if analysis and not coco:
        for name in ("AP", "AP75") if metrics else MEASURES:  # VOC's and ILSVRC's own metrics are an AP50.
            score = analysis["overall"][name]
            cards.append(Card(f"{name}, COCO's way", words.points(score["value"]), _MEANINGS[name], score["interval"]))
    return cards


def _metric_text(key: str, value: float) -> str:
    if not is_share(key):
        return f"{value:.4g}"
    return words.points(value) if value >= 0 else "none"


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        points=words.points, counted=words.counted, moment=words.moment, file_name=os.path.basename
    )
    environment.globals.update(
        MISTAKES=words.MISTAKES,
        MEASURES=MEASURES,
        FEWEST_PICTURES=FEWEST_PICTURES,
        frame=charts,
        metric_text=_metric_text,
    )
    return environment.get_template("page.html")
