"""The loop that follows a `Plan`, and shows how far it has come."""

import dataclasses
import io
import math
import statistics
import time
from collections import deque
from contextlib import redirect_stdout
from typing import Any

from mmengine.dist import is_main_process
from mmengine.registry import LOOPS
from torch import nn
from tqdm import tqdm

from mmdet_gbd.engine.batches import batches_from
from mmdet_gbd.engine.feature_cache.modules import CachedModule
from mmdet_gbd.engine.finetuning.plan import Plan, steps_for
from mmdet_gbd.engine.finetuning.reading import read_pictures, reading_order, views_of
from mmdet_gbd.engine.loops import ResumableIterLoop
from mmdet_gbd.engine.ranks import bare_model, on_first_rank
from mmdet_gbd.errors import GBDError
from mmdet_gbd.evaluation.report.metrics import in_brief, main_score

_PLAN, _PICTURES = "finetuning_plan", "finetuning_pictures"  # Keys in the message hub, which checkpoints hold
_READING_SHARE = 0.5  # of a time budget
_VALIDATIONS = 6
_ENOUGH_TO_CHOOSE = 10  # val pictures
_STEPS_BEFORE_ESTIMATES = 3  # The first ones are slower than the rest.


@LOOPS.register_module()
class FineTuneLoop(ResumableIterLoop):
    """Chooses the number of steps and their learning rates, validates as it goes, and stops when that stalls.

    Args:
        minutes: a budget for the whole run. Where reading the pictures would take over half of it, the run takes a
            sample of them.
        max_iters: the most steps to take. By default it grows with the number of pictures.
        validations: how many a run has that is not stopped early. By default six, or only the last where val has
            under ten pictures, since chance would then stop the run and choose its model.
        patience: how many of them in a row may fail to improve the score.
        all_views_up_to: with more pictures than this and a feature cache, only the first view of each is learnt, since
            reading the others would take longer than all the steps.
        max_val_pictures: a larger val split is scored on a sample of this many, which is the same in every run.
    """

    def __init__(
        self,
        runner: Any,
        dataloader: dict,
        minutes: float | None = None,
        max_iters: int | None = None,
        validations: int | None = None,
        patience: int = 2,
        all_views_up_to: int = 64,
        max_val_pictures: int = 500,
    ) -> None:
        if runner.cfg.get("val_cfg") is None or runner.cfg.get("param_scheduler"):
            raise GBDError(f"{runner.cfg.filename}: FineTuneLoop needs a validation split, and no param_scheduler.")
        super().__init__(runner, dataloader, max_iters=1)
        self._settings, self._all_views_up_to, self._max_val_pictures = dataloader, all_views_up_to, max_val_pictures
        self._most_steps, self._validations, self._patience = max_iters, validations, patience
        self._max_iters = self._steps()
        self._deadline = math.inf if minutes is None else runner.started + 60 * minutes
        self._step_seconds: deque[float] = deque(maxlen=50)
        self._validation_seconds = 0.0

    def _steps(self) -> int:
        pictures: Any = self.dataloader.dataset
        return self._most_steps or steps_for(len(pictures), self._settings["batch_size"])

    def _new_plan(self) -> Plan:
        usual = _VALIDATIONS if len(self.runner.val_loop.dataloader.dataset) >= _ENOUGH_TO_CHOOSE else 1
        return Plan(self._steps(), self._validations or usual, self._patience)

    def run(self) -> nn.Module:
        runner, hub = self.runner, self.runner.message_hub
        runner.call_hook("before_train")
        self._sample_val()
        self._read_pictures()
        self._keep_sampler_seed()
        plan = Plan(**hub.get_info(_PLAN)) if self.iter else self._new_plan()
        batches = batches_from(self.dataloader, self.iter, (runner.seed, runner.rank))
        runner.call_hook("before_train_epoch")
        layout = "{desc}: {percentage:3.0f}%|{bar}| {n}/{total} steps [{elapsed}{postfix}]"
        with tqdm(
            None, "Training", plan.end, initial=plan.step, bar_format=layout, disable=not is_main_process()
        ) as bar:
            while plan.validated < plan.end:
                if plan.validation_is_due:
                    self._validate(plan)
                else:
                    self._take_step(plan, batches)
                    self._show(plan, bar)
            bar.set_postfix_str("")
        runner.call_hook("after_train_epoch")
        runner.call_hook("after_train")
        return runner.model

    def _keep_only(self, split: str, indices: list[int]) -> None:
        runner = self.runner
        loop, settings = (self, self._settings) if split == "train" else (runner.val_loop, runner.cfg.val_dataloader)
        dataset: Any = loop.dataloader.dataset
        loop.dataloader = runner.build_dataloader({**settings, "dataset": dataset.get_subset(indices)}, runner.seed)

    def _sample_val(self) -> None:
        if (count := len(self.runner.val_loop.dataloader.dataset)) > (most := self._max_val_pictures):
            self._keep_only("val", sorted(index for _, index in reading_order({"val": count})[:most]))
            self.runner.logger.info(f"The scores on val are for a random {most:,} of its {count:,} pictures.")

    def _read_pictures(self) -> None:
        """Fill the feature cache, if there is one, and keep to the pictures that there was time for."""
        runner, val = self.runner, self.runner.val_loop
        if not isinstance(bare_model(runner).backbone, CachedModule):
            return
        datasets = {"train": self.dataloader.dataset, "val": val.dataloader.dataset}
        if not hasattr(datasets["train"], "pipeline"):
            raise GBDError(f"{runner.cfg.filename}: FineTuneLoop takes one train dataset, without a wrapper.")
        if len(datasets["train"]) > self._all_views_up_to:
            datasets["train"].pipeline = next(views_of(datasets["train"].pipeline.transforms))
        if not (read := runner.message_hub.get_info(_PICTURES) if self.iter else None):
            deadline = time.monotonic() + _READING_SHARE * (self._deadline - time.monotonic())
            with runner.autocast("train"):
                read = on_first_rank(lambda: read_pictures(runner, datasets, deadline))
            runner.message_hub.update_info(_PICTURES, read)
        if any(len(read[split]) < len(datasets[split]) for split in read):
            counts = (f"{len(read[split]):,} of {len(datasets[split]):,} {split} pictures" for split in read)
            runner.logger.warning(f"There is time for {' and '.join(counts)}. Allow more --minutes to use them all.")
            for split, indices in read.items():
                self._keep_only(split, indices)

    def _take_step(self, plan: Plan, batches: Any) -> None:
        runner, start = self.runner, time.monotonic()
        if self._deadline < math.inf and (paces := self._paces()):
            plan.fit_into(*on_first_rank(lambda: (self._deadline - start, *paces)))
        share = plan.next_rate()
        for group in runner.optim_wrapper.optimizer.param_groups:
            group["lr"] = share * group.setdefault("initial_lr", group["lr"])
        # MMEngine saves at the last step. With a checkpoint before each validation, resuming loses none of them.
        self._max_iters = plan.step if plan.validation_is_due else plan.end
        runner.message_hub.update_info(_PLAN, dataclasses.asdict(plan))
        runner.model.train()
        self.run_iter(next(batches))
        self._step_seconds.append(time.monotonic() - start)

    def _paces(self) -> tuple[float, float] | None:
        """The seconds of a step and of a validation. Until one has run, a picture is taken to cost as in training."""
        if len(self._step_seconds) < _STEPS_BEFORE_ESTIMATES:
            return None
        step = statistics.median(self._step_seconds)
        pictures = len(self.runner.val_loop.dataloader.dataset)
        return step, self._validation_seconds or step * pictures / self._settings["batch_size"]

    def _show(self, plan: Plan, bar: tqdm) -> None:
        bar.total = plan.end
        if paces := self._paces():
            bar.set_postfix_str(f"{tqdm.format_interval(plan.seconds_left(*paces))} left", refresh=False)
        bar.update()

    def _validate(self, plan: Plan) -> None:
        start = time.monotonic()
        with redirect_stdout(io.StringIO()), self.runner.autocast("val"):  # pycocotools prints what the log has.
            metrics = self.runner.val_loop.run()
        self._validation_seconds = time.monotonic() - start
        score = max(0.0, main_score(metrics))
        line = f"Step {plan.step}: on val, {in_brief(metrics)}"
        self.runner.logger.info(line + (" (the best so far)" if score > plan.best else ""))
        planned = plan.end
        plan.record(score)
        if plan.end < planned:
            self.runner.logger.info(f"The score on val no longer improves, so the run ends at step {plan.end}.")
