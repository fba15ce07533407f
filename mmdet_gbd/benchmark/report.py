"""Running a benchmark and putting its figures in a table."""

import itertools
import statistics
from collections.abc import Iterator, Sequence

import torch
from mmengine.config import Config
from terminaltables import GithubFlavoredMarkdownTable

from mmdet_gbd.benchmark.measure import Contender, matrix_peak, measure_in_turns
from mmdet_gbd.benchmark.workloads import Setup, block_inference, detector_inference, detector_training
from mmdet_gbd.engine.devices import device_name, precision_name


def _table(title: str, contenders: Sequence[Contender], setup: Setup, repeats: int, count: int, unit: str) -> str:
    measure_in_turns(contenders, setup.device, repeats)
    baseline = contenders[0]
    rows = [
        ["", "type", "ms", f"{unit}/s", "peak GB", "GFLOP", "of matrix peak", f"speed over {baseline.name} (range)"]
    ]
    for one in contenders:
        ratios = [theirs / ours for theirs, ours in zip(baseline.seconds, one.seconds, strict=True)]
        peak = matrix_peak(setup.device, one.dtype)
        rows.append(
            [
                one.name,
                precision_name(one.dtype),
                f"{1e3 * one.latency:.1f}",
                f"{count / one.latency:.4g}",
                f"{one.peak_bytes / 1e9:.2f}",
                f"{one.flops / 1e9:.1f}",
                f"{one.flops / one.latency / peak:.0%} of {peak / 1e9:.0f} GFLOP/s",
                f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
            ]
        )
    where = device_name(setup.device)
    return f"{title}; {where}, torch {torch.__version__}\n{GithubFlavoredMarkdownTable(rows).table}\n"


def benchmark_block(
    setup: Setup, channels: Sequence[int], sizes: Sequence[int], regions: Sequence[int], repeats: int
) -> Iterator[str]:
    """One table for each combination of sizes."""
    for width, size, count in itertools.product(channels, sizes, regions):
        torch.manual_seed(0)
        contenders = block_inference(setup, width, size, count)
        yield _table(
            f"The block at {width}x{size}x{size}, {count} regions", contenders, setup, repeats, count, "regions"
        )


def benchmark_detector(
    setup: Setup,
    cfg: Config,
    shape: tuple[int, int],
    proposals: Sequence[int],
    repeats: int,
    *,
    train: bool,
    against: str,
    screen_share: float,
) -> Iterator[str]:
    """One table for each number of proposals."""
    for count in proposals:
        torch.manual_seed(0)
        title = f"on {shape[0]}x{shape[1]} pixels with {count} proposals"
        if train:
            contenders = detector_training(setup, cfg, shape, count, against)
            yield _table(
                f"A training step {title}", contenders, setup, repeats, cfg.train_dataloader.batch_size, "images"
            )
        else:
            contenders = detector_inference(setup, cfg, shape, count, screen_share, against)
            if len(contenders) > 2:
                title += f"; the weights are untrained, so the screen is made to pass {screen_share:.1%}"
            yield _table(f"Inference {title}", contenders, setup, repeats, 1, "images")
