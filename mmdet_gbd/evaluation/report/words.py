"""What the report says in words: how far to trust the scores, and what to do next."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from mmdet_gbd.evaluation.report.analysis import FEWEST_PICTURES
from mmdet_gbd.evaluation.report.metrics import compare_with_coco, main_metric, main_score

_FEW_OBJECTS = 10
_WORTH_MENDING = 0.01


class Mistake(NamedTuple):
    title: str
    meaning: str
    remedy: str


class Tip(NamedTuple):
    """`section` is the id of the part of the page that has the evidence."""

    title: str
    text: str
    section: str


MISTAKES = {
    "wrong_class": Mistake(
        "Wrong class",
        "The box fits an object of another class.",
        "Check that the classes it mixes up are labelled consistently, then add examples of them, or merge them.",
    ),
    "loose_box": Mistake(
        "Loose box",
        "The class is right, but the box fits badly.",
        "Check that the labels are drawn tightly and by one rule. Longer training and larger pictures also help.",
    ),
    "wrong_class_and_box": Mistake(
        "Wrong class and box",
        "It touches an object of another class.",
        "Look for objects without a label beside the labelled ones, and add pictures of such scenes.",
    ),
    "duplicate": Mistake(
        "Duplicate",
        "A better detection has already found the object.",
        "Lower the IoU threshold of the model's non-maximum suppression.",
    ),
    "background": Mistake(
        "Background",
        "Nothing is labelled there.",
        "If these are real objects, label them. If not, train on more pictures of what fools the model.",
    ),
    "missed": Mistake(
        "Missed object",
        "Not even a loose box or a wrong class is on it.",
        "See in the worst pictures what these objects have in common, and train on more like them.",
    ),
}


def points(share: float) -> str:
    return f"{100 * share:.1f}".replace("-0.0", "0.0")


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def moment(validation: Mapping[str, Any]) -> str:
    return f"step {validation['step']:,}" if validation["epoch"] is None else f"epoch {validation['epoch']}"


def cautions(report: Mapping[str, Any]) -> Iterator[str]:
    """What the reader must know before quoting a score."""
    validations, analysis = report["validations"], report["analysis"]
    if report["val_is_test"] and report["command"] == "test":
        yield (
            "These pictures are both the val and the test split. If this checkpoint was chosen by its score on them, "
            "as a “best” one is, expect a little less on new pictures."
        )
    elif report["val_is_test"] and len(validations) > 1:
        yield (
            f"Val is also the test split, and this checkpoint was chosen on it from {len(validations)} validations. "
            "Expect a little less on new pictures, or set a test split aside for a score that you can quote."
        )
    elif report["val_is_test"] and validations:
        yield "Val is also the test split, so a test will score these same pictures."
    if any(main_score(one["metrics"]) > main_score(report["metrics"]) for one in validations):
        yield "This is the best validation since the run was resumed. An earlier one scored higher."
    if analysis is None:
        return
    if analysis["pictures"] < (report.get("val_pictures") or 0):
        yield f"These scores are for a random {analysis['pictures']:,} of the {report['val_pictures']:,} val pictures."
    comparisons = compare_with_coco(report["metrics"], analysis)
    if differing := [one for one in comparisons if not one.agrees]:
        pairs = "; ".join(f"{one.key} {points(one.logged)} against {points(one.ours['value'])}" for one in differing)
        yield (
            f"The evaluator's settings or labels differ from those of the tables below ({pairs}). "
            "Quote the evaluator's scores, which are the ones at the top."
        )
    elif report["metrics"] and not comparisons:
        ap50 = analysis["overall"]["AP50"]
        likely = f" (likely {' to '.join(map(points, ap50['interval']))})" if ap50["interval"] else ""
        yield (
            f"The first score is the run's own metric, {main_metric(report['metrics'])}, as in the log. The rest of "
            f"this page scores boxes by COCO's method, whose AP50 is {points(ap50['value'])}{likely}."
        )


def tips(report: Mapping[str, Any]) -> Iterator[Tip]:
    """What to do next, most useful first."""
    if (analysis := report["analysis"]) is None:
        return
    if analysis["threshold"]["best"] is None:
        yield Tip(
            "No object was found.",
            "Check that the labels sit on their objects in the pictures below, and that the model was trained on "
            "these classes. If so, train for longer.",
            "pictures",
        )
        return
    yield from _on_mistakes(analysis["mistakes"])
    if count := analysis["unlabelled"]["count"]:
        yield Tip(
            f"Look at {counted(count, 'confident detection')} without a label.",
            "Each one that is a real object is a gap in the labels, which lowers the score unfairly.",
            "unlabelled",
        )
    yield from _on_classes(analysis)
    yield from _on_schedule(report["validations"])
    pictures, interval = analysis["overall"]["pictures"], analysis["overall"]["AP50"]["interval"]
    wide = interval and interval[1] - interval[0] > 0.1
    if wide or pictures < FEWEST_PICTURES:
        spread = f"could be anywhere from {' to '.join(map(points, interval))}" if wide else "is largely chance"
        text = f"With objects in {counted(pictures, 'picture')}, AP50 {spread}."
        yield Tip("Score on more pictures before you compare models.", text, "classes")


def _on_mistakes(mistakes: Mapping[str, Any]) -> Iterator[Tip]:
    for kind in sorted(mistakes, key=lambda kind: -mistakes[kind]["cost"])[:2]:
        if (cost := mistakes[kind]["cost"]) >= _WORTH_MENDING:
            title, _, remedy = MISTAKES[kind]
            yield Tip(f"“{title}” mistakes cost {points(cost)} points of AP50.", remedy, "mistakes")


def _on_classes(analysis: Mapping[str, Any]) -> Iterator[Tip]:
    overall = analysis["overall"]["AP50"]["value"]
    judged = sorted((one for one in analysis["classes"] if one["objects"] >= _FEW_OBJECTS), key=_ap50)
    if weak := [one for one in judged[:3] if _ap50(one) < overall - 0.1]:
        names = ", ".join(f"“{one['name']}” ({points(_ap50(one))})" for one in weak)
        yield Tip(
            "Add examples of the weakest classes.", f"Against an AP50 of {points(overall)} overall: {names}.", "classes"
        )
    small, *larger = analysis["sizes"].values()
    best = max((_ap50(one) for one in larger if one["objects"] >= _FEW_OBJECTS), default=0)
    if small["objects"] >= max(_FEW_OBJECTS, analysis["overall"]["objects"] / 10) and _ap50(small) < best - 0.15:
        yield Tip(
            "Give small objects more pixels.",
            f"Their AP50 is {points(_ap50(small))}, where larger ones reach {points(best)}. "
            "For a Faster R-CNN, fit_to_data chooses a larger picture size or tiles.",
            "sizes",
        )


def _on_schedule(validations: Sequence[Mapping[str, Any]]) -> Iterator[Tip]:
    scored = [one for one in validations if one["metrics"]]
    scores = [main_score(one["metrics"]) for one in scored]
    if len(scores) > 1 and scores[-1] >= max(scores[:-1]) + _WORTH_MENDING:
        yield Tip("Try training for longer.", "The score was still rising at the last validation.", "training")
    elif len(scores) > 1 and scores[-1] <= max(scores) - _WORTH_MENDING:
        text = "The score fell after it, so more pictures are likelier to help than more steps."
        yield Tip(f"The model was at its best at {moment(scored[scores.index(max(scores))])}.", text, "training")


def _ap50(scores: Mapping[str, Any]) -> float:
    return scores["AP50"]["value"]
