"""The report's figures, against pycocotools and against cases that can be worked out by hand."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdet_gbd.evaluation import Rules, best_f1_threshold
from mmdet_gbd.evaluation.average_precision import picture_weights, weighted_aps
from mmdet_gbd.evaluation.matching import FALSE, HIT, IGNORED, match
from mmdet_gbd.evaluation.report.analysis import analyse
from tests.evaluation.scenes import random_scenes, scene, square


def analysed(scenes, classes="ab"):
    return analyse(match(scenes), classes, [str(number) for number in range(len(scenes))])


def by_pycocotools(scenes, classes):
    def entry(number, box, label):
        bbox = [*box[:2], *(box[2:] - box[:2])]
        return {"image_id": number, "category_id": int(label), "bbox": bbox, "area": bbox[2] * bbox[3]}

    objects, found = [], []
    for number, one in enumerate(scenes):
        for row, (box, label) in enumerate(zip(one.objects, one.object_labels, strict=True)):
            area = {} if one.areas is None else {"area": one.areas[row]}
            objects.append(entry(number, box, label) | area | {"id": len(objects) + 1, "iscrowd": one.ignored[row]})
        found += [entry(number, box, label) | {"score": score} for box, score, label in zip(*one[:3], strict=True)]
    truth = COCO()
    images, categories = ([{"id": number} for number in range(count)] for count in (len(scenes), classes))
    truth.dataset = {"info": {}, "images": images, "categories": categories, "annotations": objects}
    truth.createIndex()
    scorer = COCOeval(truth, truth.loadRes(found), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer


@pytest.mark.parametrize(("pictures", "classes", "detections"), [(30, 4, 20), (4, 1, 200)])
def test_every_ap_and_curve_is_that_of_pycocotools(pictures, classes, detections):
    scenes = random_scenes(pictures, classes, detections)
    scenes[0] = scenes[0]._replace(areas=np.full(len(scenes[0].objects), 500.0))
    scorer, ours = by_pycocotools(scenes, classes + 1), analysed(scenes, "abcde"[: classes + 1])
    precision = scorer.eval["precision"][..., -1]  # IoU, recall, class, size
    by_iou = np.where(precision < 0, np.nan, precision).mean(1)
    expected = np.stack([by_iou.mean(0), by_iou[0], by_iou[5]], -1)
    np.testing.assert_allclose(weighted_aps(match(scenes), classes + 1, np.ones((pictures, 1)))[..., 0], expected)
    headline = [*(ours["overall"][name] for name in ("AP", "AP50", "AP75")), *(s["AP"] for s in ours["sizes"].values())]
    assert [one["value"] for one in headline] == pytest.approx(scorer.stats[:6], abs=1e-5)
    assert ours["classes"][0]["curve75"] == pytest.approx(precision[5, :, 0, 0], abs=1e-3)
    assert ours["classes"][-1]["AP"] is None


def test_a_resampling_scores_as_the_pictures_that_it_draws():
    scenes, weights = random_scenes(12, 3), picture_weights(12)[:, :4]
    scenes = [one._replace(scores=np.random.default_rng(n).random(len(one.scores))) for n, one in enumerate(scenes)]
    aps = weighted_aps(match(scenes), 3, weights)
    for column in range(1, 4):
        drawn = [scenes[number] for number in np.repeat(np.arange(12), weights[:, column].astype(int))]
        np.testing.assert_allclose(aps[..., column], weighted_aps(match(drawn), 3, np.ones((12, 1)))[..., 0], 1e-6)


def test_intervals_are_repeatable_and_as_wide_as_chance_makes_them():
    halves = [scene([square(0, 0, 0.9)] * (number % 2), [square(0, 0, 0)]) for number in range(100)]
    first = analysed(halves)
    assert first == analysed(halves)
    assert first["overall"]["AP50"]["interval"] == pytest.approx([0.4, 0.6], abs=0.025)  # 0.5 ± 1.96 √(0.25 / 100)
    assert analysed(halves[:4])["overall"]["AP50"]["interval"] is None
    assert analysed(halves[1::2])["overall"]["AP50"] == {"value": 1, "interval": None}


@pytest.mark.parametrize(("crowds", "inside"), [(True, IGNORED), (False, FALSE)])
def test_a_crowd_excuses_what_is_inside_it_and_a_difficult_object_only_what_fits_it(crowds, inside):
    found = [square(0, 0, 0.9), square(0, 0, 0.8), [0, 0, 10, 10, 0, 0.7], square(1, 0, 0.6)]
    matches = match([scene(found, [square(0, 0, 1), square(1, 0, 0)])], Rules(crowds=crowds))
    assert matches.outcome.tolist() == [IGNORED, IGNORED, inside, HIT]


def test_the_threshold_has_the_best_f1_of_all():
    scenes = random_scenes(15, 3)

    def f1(threshold):
        kept = [
            one._replace(**{k: getattr(one, k)[one.scores >= threshold] for k in one._fields[:3]}) for one in scenes
        ]
        matches = match(kept)
        return 2 * (matches.outcome == HIT).sum() / ((matches.outcome != IGNORED).sum() + matches.counted.sum())

    threshold = best_f1_threshold(scenes)
    assert f1(threshold) == max(map(f1, np.arange(1, 50) / 50))
    assert analysed(scenes, "abc")["threshold"]["f1"] == pytest.approx(f1(threshold), abs=1e-5)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ([square(0, 0, 0.8), square(1, 0, 0.4)], 0.6),
        ([square(0, 0, 0.5014), square(1, 0, 0.5006)], 0.501),
        ([square(0, 0, 0.8), square(1, 0, 0.8)], 0.4),
        ([square(1, 0, 0.8)], None),
        ([], None),
    ],
)
def test_the_threshold_is_a_short_number_between_two_scores(found, expected):
    assert best_f1_threshold([scene(found, [square(0, 0, 0)])]) == expected


@pytest.mark.parametrize(
    ("kind", "found", "cost"),
    [
        ("wrong_class", [square(0, 1, 0.9)], (1 - 51 / 101 + 1 / 3) / 2),
        ("loose_box", [square(0, 0, 0.9, shift=20)], (1 - 51 / 101 / 2) / 2),
        ("wrong_class_and_box", [square(0, 0, 0.95), square(0, 1, 0.9, shift=20)], 1 / 3 / 2),
        ("duplicate", [square(0, 0, 0.95), square(0, 0, 0.9)], 50 / 101 / 3 / 2),
        ("background", [square(0, 0, 0.95), square(9, 1, 0.9)], 1 / 3 / 2),
        ("missed", [], 50 / 101 / 2),
    ],
)
def test_a_single_mistake_is_named_and_costs_all_that_is_lost(kind, found, cost):
    """Each class has two objects. All but the first of them are found, with a low score."""
    others = [(1, 0), (2, 1), (3, 1)]
    objects = [square(*one, 0) for one in [(0, 0), *others]]
    analysis = analysed([scene([*found, *(square(*one, 0.5) for one in others)], objects)])
    mistakes = {name: one for name, one in analysis["mistakes"].items() if one["count"] or one["cost"]}
    assert mistakes == {kind: {"count": 1, "cost": pytest.approx(cost, abs=1e-5)}}
    assert analysis["overall"]["AP50"]["value"] == pytest.approx(1 - cost, abs=1e-5)


def test_confusions_worst_pictures_and_detections_without_a_label():
    right = scene([square(0, 0, 0.6), square(5, 0, 0.1)], [square(0, 0, 0)])
    found = [square(0, 1, 0.9), square(4, 0, 0.7), square(5, 1, 0.8), square(2, 1, 0.9)]
    wrong = scene(found, [square(0, 0, 0), square(1, 1, 0), square(2, 1, 1)])
    analysis = analysed([right, wrong, scene([], [square(0, 0, 0)])])
    cells = {(cell["labelled"], cell["detected"]): cell["count"] for cell in analysis["confusion"]}
    assert cells == {("a", "a"): 1, ("a", "b"): 1, ("a", None): 1, ("b", None): 1, (None, "a"): 1, (None, "b"): 1}
    worst = [(one["path"], one["false"], one["not_found"]) for one in analysis["worst_pictures"]]
    assert worst == [("1", 3, 2), ("2", 0, 1)]
    assert [(one["path"], one["score"]) for one in analysis["unlabelled"]["best"]] == [("1", 0.8), ("1", 0.7)]
