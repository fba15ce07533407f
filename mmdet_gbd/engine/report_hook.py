"""Gathering what a run's report needs, and writing it."""

import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import HOOKS
from mmengine.config import Config
from mmengine.dist import all_gather_object
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, Runner

from mmdet_gbd import __version__
from mmdet_gbd.datasets.base import class_names
from mmdet_gbd.datasets.configs import find_steps, leaf_datasets
from mmdet_gbd.engine.ranks import on_first_rank
from mmdet_gbd.engine.report_files import FORMAT, ReportFiles, last_training_report
from mmdet_gbd.engine.report_scenes import Found, Key, detections_in, rules_of, scenes_of
from mmdet_gbd.evaluation.matching import match
from mmdet_gbd.evaluation.report.analysis import analyse
from mmdet_gbd.evaluation.report.masks import analyse_masks
from mmdet_gbd.evaluation.report.metrics import finite_metrics, main_score
from mmdet_gbd.evaluation.report.page import render
from mmdet_gbd.evaluation.report.thumbnails import Thumbnail, thumbnails
from mmdet_gbd.evaluation.threshold import threshold_of

_LOSS_POINTS = 150


@HOOKS.register_module()
class ReportHook(Hook):
    """Writes the report of a test, or of a training run's best validation so far.

    After each validation, the message hub's `score_thr` is that validation's best-F1 threshold in every process, or
    None if no object was found.
    """

    def before_run(self, runner: Runner) -> None:
        self._files = ReportFiles(runner.work_dir)
        self._detections: dict[Key, Found] = {}
        self._val_pictures: int | None = None
        self._validations: list[dict[str, Any]] = []
        self._described: dict[str, Any] | None = None
        self._analysis: dict[str, Any] | None = None
        self._thumbnails: dict[tuple[str, int], Thumbnail] | None = None

    def before_train(self, runner: Runner) -> None:
        self._first_step, self._must_recall, self._validated = runner.iter, runner.iter > 0, False
        # `FineTuneLoop` may go on to validate on a sample.
        self._val_pictures = len(runner.val_loop.dataloader.dataset) if runner.val_loop else None

    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Sequence | None = None
    ) -> None:
        self._detections |= detections_in(outputs)

    after_test_iter = after_val_iter

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        detections, self._validated = self._gather(), True
        threshold = on_first_rank(lambda: self._add_validation(runner, detections, finite_metrics(metrics)))
        runner.message_hub.update_info("score_thr", threshold)

    def after_train(self, runner: Runner) -> None:
        if runner.iter > self._first_step or self._validated:  # Otherwise the folder's report stands.
            on_first_rank(lambda: self._write_training(runner, finished=True))

    def after_test_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        self._test_metrics = metrics  # Later hooks add to them and log them, which need not wait for the report.

    def after_test(self, runner: Runner) -> None:
        detections = self._gather()
        on_first_rank(lambda: self._write_test(runner, detections))

    def after_run(self, runner: Runner) -> None:
        if self._files.page.is_file():
            runner.logger.info(f"The report is {os.path.abspath(self._files.page)}")

    def _gather(self) -> dict[Key, Found]:
        """Every process's detections, once each, although a sampler repeats pictures to even out the processes."""
        parts, self._detections = all_gather_object(self._detections), {}
        return {key: found for part in parts for key, found in part.items()}

    def _score(self, loop: Any, detections: dict[Key, Found], describe: bool) -> float | None:
        """Gives the threshold. If it is to `describe` them, these detections become the report's."""
        dataset, metrics = loop.dataloader.dataset, loop.evaluator.metrics
        scenes = scenes_of(detections, dataset, metrics)
        if describe:
            self._analysis = self._thumbnails = None
        if all(scene.ignored.all() for scene in scenes):
            return None
        rules, classes = rules_of(metrics), class_names(dataset.metainfo)
        matches = match(scenes, rules)
        if describe:
            self._analysis = analysis = analyse(matches, classes, [scene.path for scene in scenes])
            analysis["masks"] = analyse_masks(scenes, rules, matches, classes, analysis["threshold"]["used"])
        return threshold_of(matches)

    def _add_validation(self, runner: Runner, detections: dict[Key, Found], metrics: dict[str, float]) -> float | None:
        self._recall(runner)
        best = self._described is None or main_score(metrics) > main_score(self._described["metrics"])
        threshold = self._score(runner.val_loop, detections, describe=best)
        by_epoch = isinstance(runner.train_loop, EpochBasedTrainLoop)
        epoch = runner.epoch if by_epoch and runner.iter == runner.epoch * len(runner.train_dataloader) else None
        # A resumed run may repeat the validation that followed its checkpoint.
        self._validations = [one for one in self._validations if one["step"] != runner.iter]
        self._validations.append({"step": runner.iter, "epoch": epoch, "metrics": metrics, "threshold": threshold})
        if best:
            self._described = self._validations[-1]
        self._write_training(runner, finished=False)
        return threshold

    def _recall(self, runner: Runner) -> None:
        """Go on from a resumed run's report. This waits for the first step, which moves another run's report away."""
        if self._must_recall and (report := last_training_report(Path(runner.work_dir))):
            self._validations = [one for one in report["validations"] if one["step"] <= self._first_step]
            if report["described"] in self._validations:
                self._described, self._analysis = report["described"], report["analysis"]
        self._must_recall = False

    def _write_training(self, runner: Runner, finished: bool) -> None:
        self._recall(runner)
        metrics = self._described["metrics"] if self._described else {}
        self._write(runner.cfg, "train", metrics=metrics, finished=finished, checkpoint=None, losses=_losses(runner))

    def _write_test(self, runner: Runner, detections: dict[Key, Found]) -> None:
        self._score(runner.test_loop, detections, describe=True)
        metrics, checkpoint = finite_metrics(self._test_metrics), runner.cfg.get("load_from")
        self._write(
            runner.cfg, "test", metrics=metrics, finished=True, checkpoint=checkpoint and str(checkpoint), losses={}
        )

    def _write(self, cfg: Config, command: str, **entries: Any) -> None:
        report = {
            "format": FORMAT,
            "version": __version__,
            "command": command,
            "config": Path(cfg.filename or cfg.work_dir).stem,
            "written": datetime.now().astimezone().isoformat(timespec="seconds"),
            "val_is_test": _sources(cfg, "val") == _sources(cfg, "test") != [],
            "val_pictures": self._val_pictures,
            **entries,
            "validations": self._validations,
            "described": self._described,
            "analysis": self._analysis,
        }
        if self._analysis and self._thumbnails is None:
            loaders = find_steps(
                cfg.get("val_dataloader" if command == "train" else "test_dataloader"), "LoadImageFromFile"
            )
            upright = not any("ignore_orientation" in loader.get("color_type", "") for loader in loaders)
            self._thumbnails = thumbnails(self._analysis, upright)
        self._files.write(report, render(report, self._thumbnails or {}))


def _sources(cfg: Config, split: str) -> list[dict[str, Any]]:
    """What decides which pictures a split has."""
    return [{key: value for key, value in leaf.items() if key != "pipeline"} for leaf in leaf_datasets(cfg, split)]


def _losses(runner: Runner) -> dict[str, list[list[float]]]:
    """Each loss as [step, mean since the point before], with the total first. A resumed hub has the earlier steps."""
    curves = {}
    for key, history in sorted(runner.message_hub.log_scalars.items(), key=lambda item: item[0] != "train/loss"):
        if key.startswith("train/") and "loss" in key:
            values = np.asarray(history.data[0], float)
            rows = np.flatnonzero(np.isfinite(values))
            parts = np.array_split(rows, min(len(rows), _LOSS_POINTS)) if len(rows) else []
            start = runner.iter - len(values) + 1
            if curve := [[start + int(part[-1]), float(f"{values[part].mean():.5g}")] for part in parts]:
                curves[key.removeprefix("train/")] = curve
    return curves
