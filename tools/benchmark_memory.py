"""The whole process's peak memory for one untrained detection pass on a 525x700 image, with screening off."""

import argparse
import resource
import time

import torch
from mmdet.registry import MODELS
from mmengine.registry import init_default_scope

from mmdet_gbd.benchmark.workloads import random_batch
from mmdet_gbd.cli._options import add_config_arguments, config_from
from mmdet_gbd.ops.runtime import keep_freed_memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_config_arguments(parser)
    parser.add_argument("--regions", type=int, default=5000)
    args = parser.parse_args()
    cfg = config_from(args)
    cfg.model.test_cfg.rcnn.screen_thr = 0
    init_default_scope("mmdet")
    keep_freed_memory()  # As the commands do
    detector = MODELS.build(cfg.model).eval()
    start = time.perf_counter()
    with torch.no_grad():
        detector.test_step(random_batch(detector, 1, (525, 700), args.regions))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB.
    print(f"{args.regions} proposals: {time.perf_counter() - start:.0f} s, {peak / 1e9:.2f} GB resident at the peak")


if __name__ == "__main__":
    main()
