"""Time detectors side by side on the same photos, each at its own test size, from decoded pixels to detections."""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import mmdet_gbd.all  # noqa: F401

# isort: split
import mmdet
from mmdet.registry import MODELS
from mmengine.registry import init_default_scope

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.apis.inference import Detector
from mmdet_gbd.datasets.images import read_image
from mmdet_gbd.ops.runtime import keep_freed_memory


def build(model: str, amp: bool) -> Detector:
    config, _, weights = model.partition("=")
    config = config.replace("mmdet::", f"{Path(mmdet.__file__).parent}/.mim/configs/")
    if weights:
        return Detector(config, weights, amp=amp)
    init_default_scope("mmdet")
    torch.manual_seed(0)
    untrained = MODELS.build(load_config(config, {"model.backbone.init_cfg": None}).model)
    untrained.init_weights()
    with tempfile.TemporaryDirectory() as scratch:
        torch.save(untrained.state_dict(), Path(scratch, "untrained.pth"))
        return Detector(config, Path(scratch, "untrained.pth"), amp=amp)


def spaced_photos(folder: Path, count: int) -> list[Path]:
    """At most `count` of the folder's JPEG files, evenly spaced by name."""
    if not (paths := sorted(folder.glob("*.jpg"))) or count < 1:
        raise SystemExit(f"{folder}: no .jpg files to time.")
    return paths[:: max(1, len(paths) // count)][:count]


def seconds(detector: Detector, pixels: np.ndarray) -> float:
    start = time.perf_counter()
    detector(pixels)  # It returns NumPy arrays, so a GPU has finished too.
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument(
        "models", nargs="+", metavar="CONFIG[=WEIGHTS]", help="untrained without WEIGHTS; the first is the baseline"
    )
    parser.add_argument("--count", type=int, default=40, help="photos, evenly spaced by name (default: 40)")
    parser.add_argument("--amp", action="store_true", help="mixed precision for all")
    args = parser.parse_args()
    photos = [read_image(path) for path in spaced_photos(args.photos, args.count)]

    logging.disable(logging.INFO)  # MMEngine logs how it starts each weight.
    keep_freed_memory()
    detectors = [build(model, args.amp) for model in args.models]
    # A first, untimed turn on each photo keeps the set-up for a new input size out of the figures.
    turns = np.array([[[seconds(one, pixels) for one in detectors] for _ in range(2)] for pixels in photos])
    times = turns[:, 1]
    print(
        f"{len(photos)} photos on {detectors[0].device}, {torch.get_num_threads()} threads, torch {torch.__version__}"
    )
    print("| model | parameters (M) | in the RoI head | ms a photo | speed over the first (range over photos) |")
    print("| --- " * 5 + "|")
    for model, detector, own in zip(args.models, detectors, times.T, strict=True):
        total, head = (
            sum(p.numel() for p in part.parameters()) / 1e6 for part in (detector.model, detector.model.roi_head)
        )
        ratios = times[:, 0] / own
        speed = f"{times[:, 0].sum() / own.sum():.2f}x ({ratios.min():.2f} to {ratios.max():.2f})"
        print(f"| {Path(model.partition('=')[0]).stem} | {total:.1f} | {head:.2f} | {1e3 * own.mean():.0f} | {speed} |")


if __name__ == "__main__":
    main()
