"""`train` and `test` write the report. The model gives the detections that a test has planned."""

import base64
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmdet.registry import HOOKS, MODELS
from mmengine.hooks import Hook
from mmengine.structures import InstanceData

from mmdet_gbd.evaluation.report.page import render
from mmdet_gbd.evaluation.report.thumbnails import thumbnails
from tests.engine.toy import CONFIG, VALIDATED, WORK, StepCounter, run, toy_folder  # noqa: F401
from tests.evaluation.scenes import random_scenes, scene, square

# ruff: noqa: F811

PLANNED = """
model = dict(type='Planned', stride=1.0)
train_cfg = dict(by_epoch=True, max_epochs=1)
custom_hooks = [dict(type='PrintThreshold')]
test_dataloader = dict(batch_size=2, sampler=dict(type='DefaultSampler', shuffle=False), dataset=dict(
    type='GBDCocoDataset', data_root='data', ann_file='val.json', data_prefix=dict(img='val'), test_mode=True,
    metainfo=dict(classes={classes!r}),
    pipeline=[dict(type='LoadImageFromFile'), dict(type='LoadAnnotations'), dict(type='PackDetInputs')]))
train_dataloader = dict(test_dataloader, batch_size=100)
test_evaluator = {metric!r}
"""
COCO = {"type": "GBDCocoMetric", "ann_file": "data/val.json"}
OBJECTS = [square(0, 0, 0), square(1, 1, 0)]


@MODELS.register_module(force=True)
class Planned(StepCounter):
    """After n steps, it detects what the nth split of `plan` has."""

    plan = ()

    def test_step(self, data):
        for sample in data["data_samples"]:
            boxes, scores, labels = map(torch.tensor, self.plan[int(self.steps[0]) - 1][sample.img_id][:3])
            sample.pred_instances = InstanceData(bboxes=boxes.float(), scores=scores.float(), labels=labels)
            for truth in (sample.gt_instances, sample.ignored_instances):
                truth.bboxes = truth.bboxes.tensor
        return data["data_samples"]

    val_step = test_step


@HOOKS.register_module(force=True)
class PrintThreshold(Hook):
    priority = "BELOW_NORMAL"

    def after_val_epoch(self, runner, metrics=None):
        print("score_thr is", runner.message_hub.get_info("score_thr"))


@HOOKS.register_module(force=True)
class ValidateFirst(Hook):
    priority = "LOW"

    def before_train(self, runner):
        runner.val_loop.run()


@pytest.fixture
def plan(monkeypatch):
    def write(*splits, classes=("a", "b"), metric=COCO, file_name="{:03}.png"):
        monkeypatch.setattr(Planned, "plan", splits)
        images, annotations = [], []
        for number, one in enumerate(splits[0]):
            images.append({"id": number, "file_name": file_name.format(number)})
            cv2.imwrite(f"data/val/{file_name.format(number)}", np.full((300, 400, 3), number, np.uint8))
            for box, label, crowd in zip(one.objects, one.object_labels.tolist(), one.ignored.tolist(), strict=True):
                bbox = [*box[:2], *(box[2:] - box[:2])]
                entry = {"image_id": number, "category_id": label, "bbox": bbox, "iscrowd": int(crowd)}
                annotations.append(entry | {"id": len(annotations), "area": bbox[2] * bbox[3] / 2})  # As of a mask
        categories = [{"id": label, "name": name} for label, name in enumerate(classes)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        Path("data/val.json").write_text(json.dumps(content))
        Path("toy.py").write_text(CONFIG + PLANNED.format(classes=classes, metric=metric) + VALIDATED)

    return write


class Page(HTMLParser):
    def __init__(self, html=None):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html or (WORK / "report.html").read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += f" {data}"


def figures(path=WORK / "report.json"):
    return json.loads(path.read_text())


def finding(count, score):
    return [scene([square(place, place, score) for place in range(count)], OBJECTS)]


@pytest.mark.parametrize("classes", [1, 200])
def test_the_figures_are_the_logged_ones(classes, plan, run):
    plan(random_scenes(8, classes), classes=tuple(f"class {label}" for label in range(classes)))
    run()
    report, page = figures(), Page()
    overall, sizes = report["analysis"]["overall"], report["analysis"]["sizes"]
    ours = [overall["AP"], overall["AP50"], overall["AP75"], *(size["AP"] for size in sizes.values())]
    assert [one["value"] for one in ours] == pytest.approx(list(report["metrics"].values()), abs=0.00051)
    assert f"AP {100 * report['metrics']['coco/bbox_mAP']:.1f} likely" in page.text
    assert "Quote the evaluator's" not in page.text
    assert ("the others share one" in page.text) == (classes == 200)


def test_a_crowded_picture_is_scored_by_the_metrics_own_limit(plan, run):
    crowded = [scene([square(1, 0, 0.9)] * 100 + [square(0, 0, 0.5)], [square(0, 0, 0)])]
    plan(crowded, metric=COCO | {"every_detection": True})
    run()
    assert figures()["analysis"]["overall"]["AP"]["value"] == pytest.approx(1 / 101, abs=1e-5)
    plan(crowded)  # pycocotools then takes 100 detections for AP, but 1000 for AP50.
    run()
    assert figures()["analysis"]["overall"]["AP"]["value"] == 0
    assert "coco/bbox_mAP_50 1.0 against 0.0" in Page().text


@pytest.mark.parametrize("metric", [{"type": "GBDVOCMetric", "eval_mode": "11points"}, {"type": "ILSVRCMetric"}])
def test_another_metric_leads_and_the_method_of_the_rest_is_named(metric, plan, run):
    plan(random_scenes(6, 2), metric=metric)
    run()
    key, value = next(iter(figures()["metrics"].items()))
    assert f"{key} {100 * value:.1f} the run's own metric" in Page().text
    assert "scores boxes by COCO's method" in Page().text


def test_training_describes_its_first_best_validation_and_announces_every_threshold(plan, run):
    plan(finding(0, 0), finding(2, 0.8), finding(2, 0.6), finding(1, 0.4), metric=COCO | {"classwise": True})
    output = run("train_cfg.max_epochs=4")
    assert re.findall(r"score_thr is (\S+)", output) == ["None", "0.4", "0.3", "0.2"]
    assert f"The report is {WORK.resolve() / 'report.html'}\n" in output
    assert "The report is" in next(WORK.glob("*/*.log")).read_text().splitlines()[-1]
    report = figures()
    assert (report["described"]["epoch"], report["analysis"]["threshold"]["best"], report["finished"]) == (2, 0.4, True)
    assert report["losses"] == {"loss": [[1, 1], [2, 1], [3, 1], [4, 1]]}
    assert "Val is also the test split, and this checkpoint was chosen on it from 4 validations" in Page().text
    assert sorted(path.name for path in WORK.glob("report*")) == ["report.html", "report.json"]


def test_a_test_split_of_its_own_needs_no_caution(plan, run):
    plan(finding(1, 0.8))
    with open("toy.py", "a") as config:
        config.write("test_dataloader = dict(val_dataloader, dataset=dict(val_dataloader['dataset'], indices=1))")
    run()
    assert (figures()["val_is_test"], "test split" in Page().text) == (False, False)


def test_a_folder_with_one_held_out_split_gets_the_caution_and_a_schedule_of_steps_counts_steps(plan, run):
    plan(finding(1, 0.8), finding(2, 0.8))
    with open("toy.py", "a") as config:
        config.write("train_cfg = dict(by_epoch=False, max_iters=2, val_interval=1)")
    run("--data", "data")
    assert "step 2 , the best of 2" in Page().text and "Val is also the test split" in Page().text


def test_a_test_keeps_trainings_report_and_resuming_goes_on_from_it(plan, run, cli):
    plan(finding(2, 0.8), finding(1, 0.6), finding(1, 0.4))
    run("train_cfg.max_epochs=2")
    trained = figures()
    status, out, err = cli("test", "toy.py", WORK / "epoch_2.pth")
    assert status == 0, err
    assert out.splitlines()[-1].endswith(f"The report is {WORK.resolve() / 'report.html'}")
    assert (figures()["command"], figures()["analysis"]["threshold"]["best"]) == ("test", 0.3)
    assert "both the val and the test split" in Page().text
    assert figures(WORK / "report.earlier-1.json") == trained

    run("--resume", "train_cfg.max_epochs=3")
    assert [one["epoch"] for one in figures()["validations"]] == [1, 2, 3]
    assert (figures()["analysis"], len(figures()["losses"]["loss"])) == (trained["analysis"], 3)
    run()
    assert (len(figures()["validations"]), len(figures(WORK / "earlier-1/report.json")["validations"])) == (1, 3)


def test_a_validation_that_a_resumed_run_repeats_counts_once(plan, run):
    plan(finding(1, 0.8))
    run()
    before = figures()
    run("--resume", "custom_hooks.0.type=ValidateFirst")
    assert figures() | {"written": ""} == before | {"written": ""}


def test_without_detections_every_object_is_missed(plan, run):
    plan(finding(0, 0))
    run()
    assert figures()["analysis"]["mistakes"]["missed"] == {"cost": 1, "count": 2}
    assert "No object was found." in Page().text and "AP50, COCO's way 0.0" in Page().text


def test_without_validation_there_is_only_the_loss(run):
    run()
    assert (figures()["analysis"], Page().tags.count("polyline")) == (None, 1)
    assert "did not validate" in Page().text


def test_names_stay_text_and_nothing_is_fetched(plan, run):
    names, file_name = ("<script>x</script>", '" onload="x {{7*7}} 猫'), '<script>" onload="{}.png'
    found = [square(0, 0, 0.5), square(1, 0, 0.9), square(2, 1, 0.9)]
    plan([scene(found, OBJECTS)], classes=names, metric=COCO | {"classwise": True}, file_name=file_name)
    run()
    page = Page()
    assert all(name in page.text for name in (*names, file_name.format(0)))
    assert not {"script", "link"} & {*page.tags} and not {"onload", "src"} & {name for name, _ in page.attributes}
    addresses = [value for name, value in page.attributes if name == "href" and not value.startswith("#")]
    pictures = [base64.b64decode(address.removeprefix("data:image/jpeg;base64,")) for address in addresses]
    assert [cv2.imdecode(np.frombuffer(one, np.uint8), 1).shape[:2] for one in pictures] == [(300, 400), (64, 64)]


def test_a_picture_that_is_gone_is_named_and_not_drawn(plan, run):
    plan(finding(1, 0.8))
    run()
    Path("data/val/000.png").unlink()
    assert "could not be read. 000.png" in Page(render(figures(), thumbnails(figures()["analysis"]))).text
