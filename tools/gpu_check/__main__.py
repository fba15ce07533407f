"""Check a GPU, and write one Markdown report. Without one, the same steps run shrunken on the CPU."""

import argparse
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch

import mmdet_gbd.all  # noqa: F401
from mmdet_gbd import GBDError
from mmdet_gbd.apis.config import load_config
from mmdet_gbd.benchmark.report import benchmark_block, benchmark_detector
from mmdet_gbd.benchmark.workloads import Setup
from mmdet_gbd.cli.benchmark import MEASURED_SHARE
from mmdet_gbd.engine.devices import choose_device, choose_precision, device_name, precision_name
from tools.gpu_check.fitting import CARD_BYTES, HEADLINE, fit
from tools.gpu_check.gradients import TOLERANCE, architectures, gradient_errors, scaled_down

Outcome = tuple[bool, str]

_SHRUNKEN: dict[str, Any] = {
    "model.roi_head.bbox_head.block.inner_channels": 8,
    "model.train_cfg.rcnn.sampler.num": 4,
    "train_dataloader.batch_size": 2,
}


def tests(device: torch.device) -> Outcome:
    """The tests that take a device"""
    command = [sys.executable, "-m", "pytest", "-q", "-m", "on_device", "-k", device.type]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    lines = (run.stdout + run.stderr * bool(run.returncode)).strip().splitlines()
    return run.returncode == 0, "\n".join(["```", *lines[-80 if run.returncode else -1 :], "```"])


def gradients(device: torch.device) -> Outcome:
    """Gradients against the CPU's"""
    regions, width, shape = (8, 32, (160, 224)) if device.type == "cuda" else (4, 8, (64, 96))
    rows, passed = ["| config | tensors | largest relative error | in |", "| --- | --- | --- | --- |"], True
    for cfg in architectures():
        errors = gradient_errors(scaled_down(cfg, regions, width), device, shape)
        worst = max(errors, key=errors.__getitem__)
        passed &= all(error <= TOLERANCE for error in errors.values())
        rows.append(f"| {Path(cfg.filename).stem} | {len(errors)} | {errors[worst]:.1e} | `{worst}` |")
    method = f"Float32, random weights, a block of {width} channels and {regions} regions an image."
    return passed, "\n".join([f"{method} The limit is {TOLERANCE}.", "", *rows])


def fitting(device: torch.device) -> Outcome:
    """The headline config fitting one batch"""
    on_gpu = device.type == "cuda"
    steps, size = (400, (700, 600)) if on_gpu else (12, (96, 64))
    small: dict[str, Any] = {f"{split}_dataloader.dataset.pipeline.1.scale": size for split in ("val", "test")}
    small |= {"train_dataloader.dataset.dataset.pipeline.2.scale": size, "proposals.count": 10}
    small |= {f"{split}_dataloader.num_workers": 0 for split in ("train", "val", "test")}
    with tempfile.TemporaryDirectory() as folder:
        result = fit(Path(folder), device, steps, size, {} if on_gpu else _SHRUNKEN | small)
    text = (
        f"`{HEADLINE} --amp`, from random weights, on generated pictures of {size[0]}x{size[1]}. In {steps} steps of "
        f"{result.step_seconds:.3f} s the loss went from {result.first_loss:.2f} to {result.last_loss:.2f}, and AP50 "
        f"on the same pictures is {100 * result.ap50:.1f}."
    )
    if result.peak_bytes:
        text += f" Tensors peaked at {result.peak_bytes / 1e9:.2f} GB, with PyTorch held to {CARD_BYTES / 1e9:.0f} GB."
    return result.last_loss < result.first_loss and (result.ap50 >= 0.5 or not on_gpu), text


def benchmark(device: torch.device) -> Outcome:
    """Speed"""
    on_gpu = device.type == "cuda"
    width, regions, shape, repeats = (608, 1000, (525, 700), 3) if on_gpu else (32, 8, (64, 96), 1)
    cfg, precision = load_config(HEADLINE, {} if on_gpu else _SHRUNKEN), choose_precision(device, amp=True)
    tables = list(
        benchmark_block(Setup(device, precision, equal_precision=True), [width], [14], [100, regions], repeats)
    )
    for train in (True, False):
        options: dict[str, Any] = {"train": train, "against": "plain", "screen_share": MEASURED_SHARE}
        tables += benchmark_detector(Setup(device, precision), cfg, shape, [regions], repeats, **options)
    return True, "\n".join(table.replace("\n", "\n\n", 1) for table in tables).strip()


STEPS = {step.__name__: step for step in (tests, gradients, fitting, benchmark)}


def _section(step: Callable[[torch.device], Outcome], device: torch.device) -> Outcome:
    start = time.perf_counter()
    try:
        passed, text = step(device)
    except Exception:  # The other steps may still say why.
        passed, text = False, f"```\n{traceback.format_exc()}```"
    seconds = time.perf_counter() - start
    return passed, f"## {step.__doc__}: {'ok' if passed else 'FAILED'}, {seconds:.0f} s\n\n{text}\n"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.gpu_check", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("work_dirs/gpu-check.md"), help="default: %(default)s")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: a GPU if there is one")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS), help="default: all")
    args = parser.parse_args(arguments)
    try:
        device = choose_device(args.device, need_gpu_to_work=True)
    except GBDError as error:
        sys.exit(f"error: {error}")
    precision = precision_name(choose_precision(device, amp=True))
    report = [f"# {device_name(device)}{', shrunken' * (device.type == 'cpu')}\n"]
    report.append(f"Written by `make gpu-check`, with torch {torch.__version__}. `--amp` is {precision} here.\n")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    log, verdicts = args.out.with_suffix(".log").open("w"), []  # MMEngine's loggers hold it until the end.
    for name in args.steps:
        with redirect_stdout(log):
            passed, section = _section(STEPS[name], device)
        print(section, flush=True)
        verdicts.append(passed)
        report.append(section)
        args.out.write_text("\n".join(report))
    print(f"Wrote {args.out}.")
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
