"""The runner that our configs name, so that MMDetection's scripts and our commands give the same run."""

import copy
import multiprocessing
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, cast

import mmdet.registry
import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import barrier, broadcast_object_list, is_main_process
from mmengine.hooks import Hook
from mmengine.logging import MMLogger
from mmengine.registry import RUNNERS
from mmengine.runner import BaseLoop, Runner
from mmengine.visualization import Visualizer
from torch import nn

from mmdet_gbd.checkpoints.reading import require_checkpoint
from mmdet_gbd.compat.cpu import default_device
from mmdet_gbd.datasets.configs import config_classes, type_name
from mmdet_gbd.datasets.fitted import tile_size
from mmdet_gbd.engine.channels import explaining_channels
from mmdet_gbd.engine.checkpoint_hooks import LowRankHook, RecordSettingsHook, VerifyCheckpointHook
from mmdet_gbd.engine.class_rows import ClassRowsHook
from mmdet_gbd.engine.devices import choose_device
from mmdet_gbd.engine.finetuning.loop import FineTuneLoop
from mmdet_gbd.engine.finite_loss import FiniteLossHook
from mmdet_gbd.engine.logs import RunLog, new_log_folder, reporting_full_disk
from mmdet_gbd.engine.opening import announce
from mmdet_gbd.engine.other_classes import Relabelling
from mmdet_gbd.engine.precision import fit_optim_wrapper, precision_of
from mmdet_gbd.engine.predictions import protect_predictions
from mmdet_gbd.engine.preparation import fit_settings, prepare_data
from mmdet_gbd.engine.ranks import bare_model, join_processes, on_first_rank
from mmdet_gbd.engine.report_hook import ReportHook
from mmdet_gbd.engine.resume import ResumeHook, starting_point
from mmdet_gbd.engine.run_config import run_config
from mmdet_gbd.engine.run_folder import RunFolder, RunFolderHook
from mmdet_gbd.engine.shared_batch import share_batch
from mmdet_gbd.engine.throughput import ThroughputHook
from mmdet_gbd.engine.tiled_scoring import TilesHook, check_tiled_run, whole_picture_loader
from mmdet_gbd.engine.tiled_training import tiled_train_loader
from mmdet_gbd.engine.tta import MergeViewsHook, augment_test_data, wants_tta
from mmdet_gbd.errors import GBDError, describe
from mmdet_gbd.files import atomic_write, writing
from mmdet_gbd.models.assigners import slice_assigners
from mmdet_gbd.models.precision import keep_geometry_in_float32
from mmdet_gbd.ops.runtime import keep_few_kernels, keep_freed_memory

_BUILT_LATER = ("train_dataloader", "val_dataloader", "test_dataloader", "val_evaluator", "test_evaluator")


@RUNNERS.register_module()  # MMEngine's own registry, because MMDetection's `tools/train.py` looks only there.
class GBDRunner(Runner):
    """MMEngine's runner with the data check, proposals, the device's precision, and a safe work folder.

    Build it with `from_cfg`. It does not know then whether it will train or test, so a split's data is checked and
    given its proposals when that split is first needed. Besides MMEngine's entries it reads `proposals`, `tta`,
    `fit_to_data`, and `device`: such as `"cpu"` or `"cuda:1"`, and by default a GPU if there is one.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.started = time.monotonic()
        self.device = torch.device(get_device())
        self._precisions: dict[str, torch.dtype] = {}  # of the splits that are prepared
        self._model_classes: tuple[str, ...] = ()  # where they are not the data's
        with ExitStack() as self._while_building:
            super().__init__(*args, **kwargs)

    @classmethod
    def from_cfg(cls, cfg: Any) -> "GBDRunner":
        cfg = run_config(cfg)
        # The entry is taken out, so that the config dumped in the work folder also runs on other machines.
        device = choose_device(cfg.pop("device", None), need_gpu_to_work=True)
        if device.type == "cpu":
            keep_freed_memory()
            if type_name(cfg.get("model", {})) == "FastRCNN":
                keep_few_kernels()
        with writing(cfg.work_dir):
            Path(cfg.work_dir).mkdir(parents=True, exist_ok=True)
        with default_device(device), reporting_full_disk(cfg.work_dir):
            join_processes(cfg, device)
            try:
                runner = cast(GBDRunner, super().from_cfg(cfg))
            except (TypeError, KeyError, AssertionError) as error:  # How MMEngine reports a misspelt name or argument
                raise GBDError(f"{cfg.filename}: cannot be built: {describe(error)}") from error
        runner.device = device
        return runner

    def train(self) -> nn.Module:
        if self.device.type == "mps":
            raise GBDError(
                "--device mps: PyTorch gives wrong gradients for our pooling layers there. Train on the CPU."
            )
        folder = RunFolder(self.cfg)
        shows_bars = type_name(self.cfg.get("train_cfg") or {}) == FineTuneLoop.__name__
        with self._running(), self._log.brief() if shows_bars else nullcontext(), ExitStack() as reservation:
            on_first_rank(lambda: reservation.enter_context(folder.reserved()))
            self._start_from(*starting_point(self.cfg))
            self._prepare("train")
            classes = config_classes(self.cfg, "train")
            loading = VerifyCheckpointHook(classes) if self.cfg.resume else ClassRowsHook(classes)
            hooks = [loading, FiniteLossHook(), ResumeHook(), RunFolderHook(folder), ReportHook(), *share_batch(self)]
            with self._hooked(hooks), explaining_channels(bare_model(self), self.cfg):
                return super().train()

    def val(self) -> dict:
        with self._scoring("val", []):
            return super().val()

    def test(self) -> dict:
        with self._scoring(
            "test", [ThroughputHook(), ReportHook(), *([MergeViewsHook()] if wants_tta(self.cfg) else [])]
        ):
            return super().test()

    @contextmanager
    def _scoring(self, split: str, hooks: Sequence[Hook]) -> Iterator[None]:
        with self._running():
            self._start_from(self._load_from, resume=False)  # A resumed run's dumped config says `resume`.
            self._prepare(split)
            protect_predictions(getattr(self, f"{split}_loop").evaluator, self.cfg)
            verifying = VerifyCheckpointHook(self._model_classes or config_classes(self.cfg, split))
            verifying.priority = "HIGH"  # Before a config's hooks fill in the layers that training would start afresh
            with self._hooked([verifying, LowRankHook(), *hooks]), self.autocast(split):
                yield

    def autocast(self, split: str) -> AbstractContextManager:
        """The precision of a prepared split."""
        precision = self._precisions[split]
        mixed = precision != torch.float32
        # A scoring loop switches autocast on by itself, in whichever type is the current one.
        return torch.autocast(self.device.type, precision, enabled=split == "train") if mixed else nullcontext()

    @contextmanager
    def _running(self) -> Iterator[None]:
        with default_device(self.device), reporting_full_disk(self.work_dir), self._log.opened():
            yield

    @contextmanager
    def _hooked(self, hooks: Sequence[Hook]) -> Iterator[None]:
        """Add `hooks` for one call of `train`, `val` or `test`, which all processes then leave together."""
        for hook in hooks:
            self.register_hook(hook)
        try:
            yield
            barrier()
        finally:
            for hook in hooks:
                self.hooks.remove(hook)

    def _start_from(self, checkpoint: str | None, resume: bool) -> None:
        self._load_from = self.cfg.load_from = checkpoint
        self._resume = self.cfg.resume = resume

    def _prepare(self, split: str) -> torch.dtype:
        """Get a split ready, the first time, and return its precision. The validation split goes with training's."""
        if split in self._precisions:
            return self._precisions[split]
        with self._running():
            if split == "test" and self._load_from and not self._has_loaded and "://" not in self._load_from:
                require_checkpoint(self._load_from)  # Before the proposals, which can take hours
            precision = precision_of(self.cfg, split, self.device)
            if not self._precisions:
                announce(self.cfg, self.device, precision, training=split == "train")
                self._log.write_held()
                self._fit_settings(split)
            if tiled := tile_size(self.cfg):
                check_tiled_run(self.cfg, split)
            if split == "train":
                fit_optim_wrapper(self.optim_wrapper, self.device, precision)
            elif split == "test" and wants_tta(self.cfg):
                augment_test_data(self.cfg)
                self._test_dataloader = self.cfg.test_dataloader
            also = ["val"] if split == "train" and self._val_loop is not None else []
            prepare_data(self.cfg, [split, *also], self.logger)
            for one in [split, *also] if tiled else ():
                loader = tiled_train_loader(self.cfg) if one == "train" else whole_picture_loader(self.cfg, one)
                setattr(self, f"_{one}_dataloader", loader)
        self._precisions |= {split: precision} | {one: precision_of(self.cfg, one, self.device) for one in also}
        return precision

    def _fit_settings(self, split: str) -> None:
        """The constructor has built the model before it could know whose settings apply, so it may be built again."""
        cfg, training = self.cfg, split == "train"
        before = copy.deepcopy({key: cfg.get(key) for key in ("model", *_BUILT_LATER)})
        continued = self._load_from if not training or self._resume is True else None
        relabelling = Relabelling(fit_settings(cfg, continued, training, self.logger), config_classes(cfg, split))
        for key in _BUILT_LATER:
            if cfg.get(key) != before[key]:
                setattr(self, f"_{key}", cfg[key])
        if relabelling.applies and not training:
            self.logger.info(str(relabelling))
            self._model_classes, model = relabelling.theirs, self.build_model(relabelling.model_config(cfg.model))
            model.register_forward_hook(relabelling)
            self.model = self.wrap_model(cfg.get("model_wrapper_cfg"), model)
        elif cfg.get("model") != before["model"]:
            self.model = self.wrap_model(cfg.get("model_wrapper_cfg"), self.build_model(cfg.model))
        if tile_size(cfg):
            self.register_hook(TilesHook())

    def build_train_loop(self, loop: BaseLoop | dict) -> BaseLoop:
        self._prepare("train")
        return super().build_train_loop(loop)

    def build_val_loop(self, loop: BaseLoop | dict) -> BaseLoop:
        return self._scoring_loop("val", super().build_val_loop, loop)

    def build_test_loop(self, loop: BaseLoop | dict) -> BaseLoop:
        return self._scoring_loop("test", super().build_test_loop, loop)

    def _scoring_loop(self, split: str, build: Callable[[Any], Any], settings: BaseLoop | dict) -> BaseLoop:
        precision = self._prepare(split)
        loop = build(settings)
        loop.fp16 = precision != torch.float32  # Left on, it would have a CPU without bfloat16 emulate it.
        return loop

    def build_model(self, model: nn.Module | dict) -> nn.Module:
        slice_assigners(model)
        built = super().build_model(model)
        keep_geometry_in_float32(built)
        return built

    def setup_env(self, env_cfg: dict) -> None:
        # A progress bar's lock settles on Python's default start method, which MMEngine would report as the user's.
        if multiprocessing.get_start_method(allow_none=True) == multiprocessing.get_all_start_methods()[0]:
            multiprocessing.set_start_method(None, force=True)
        super().setup_env(env_cfg)
        name = [new_log_folder(Path(self.work_dir)) if is_main_process() else None]
        broadcast_object_list(name)
        self._timestamp = name[0]

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        self._log = RunLog(logger)
        # A run's first line says whether it trains or tests, so what the constructor logs has to wait.
        self._while_building.enter_context(self._log.holding())
        return logger

    def build_visualizer(self, visualizer: Any = None) -> Visualizer:
        # Visualizers are shared by name, so a program's second run would write into the first one's log folder.
        if isinstance(visualizer, dict) and Visualizer.check_instance_created(visualizer.get("name", "")):
            visualizer = {**visualizer, "name": f"{visualizer['name']}_{uuid.uuid4().hex}"}
        return super().build_visualizer(visualizer)

    def dump_config(self) -> None:
        """Left to `RunFolderHook`. MMEngine's would replace the config of the run in the folder, or the user's own."""

    def load_checkpoint(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        checkpoint = super().load_checkpoint(*args, **kwargs)
        if isinstance(checkpoint.get("meta"), dict):
            checkpoint["meta"].pop("config", None)  # `Runner.resume` would execute this text as Python.
        return checkpoint

    def save_checkpoint(
        self, out_dir: str, filename: str, file_client_args: dict | None = None, *args: Any, **kwargs: Any
    ) -> None:
        """As MMEngine's, but a local file appears whole or not at all."""
        backend = (kwargs.get("backend_args") or file_client_args or {}).get("backend", "local")
        if "://" in str(out_dir) or backend not in ("local", "disk"):
            super().save_checkpoint(out_dir, filename, file_client_args, *args, **kwargs)
        elif is_main_process():
            with atomic_write(Path(out_dir, filename)) as scratch:
                super().save_checkpoint(str(scratch.parent), scratch.name, file_client_args, *args, **kwargs)

    def register_hooks(self, *args: Any, **kwargs: Any) -> None:
        super().register_hooks(*args, **kwargs)
        self.register_hook(RecordSettingsHook())


def build_runner(cfg: Config) -> Runner:
    """A `GBDRunner` for any config. Another `runner_type` is kept, with `GBDRunner` between it and MMEngine's."""
    kind = cfg.get("runner_type", Runner)
    if isinstance(kind, str) and (kind := mmdet.registry.RUNNERS.get(kind)) is None:
        raise GBDError(f"{cfg.filename}: the runner_type {cfg.runner_type!r} is not registered.")
    if issubclass(GBDRunner, kind):
        return GBDRunner.from_cfg(cfg)
    if not issubclass(kind, Runner):  # Such as MMEngine's `FlexibleRunner`
        print(f"{kind.__name__} is not a Runner, so it runs as under MMDetection's own scripts.", file=sys.stderr)
        return kind.from_cfg(run_config(cfg))
    if not issubclass(kind, GBDRunner):
        kind = type(kind.__name__, (kind, GBDRunner), {})
    return kind.from_cfg(cfg)
