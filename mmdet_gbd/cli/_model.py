"""The arguments of the commands that run a trained model."""

import argparse
import atexit
import gc
from typing import TYPE_CHECKING

from mmdet_gbd.cli._options import CONFIG_HELP, add_cfg_options, add_device_arguments
from mmdet_gbd.datasets.records import without_gc
from mmdet_gbd.files import is_onnx

if TYPE_CHECKING:
    from mmdet_gbd.apis.inference import Detector


def add_model_arguments(parser: argparse.ArgumentParser, on_any_device: bool = True) -> None:
    """Add the options that `detector_from` reads."""
    parser.add_argument("--config", help=f"{CONFIG_HELP} (default: the shipped detector)")
    parser.add_argument("--weights", help="a best.safetensors or an .onnx alone, or the checkpoint of --config")
    add_cfg_options(parser)
    if on_any_device:
        add_device_arguments(parser)
    else:
        parser.set_defaults(device="cpu", amp=False)


def detector_from(args: argparse.Namespace, tile: int | None = None) -> "Detector":
    """Loading makes many objects that last, so the search for cycles skips them until the exit."""
    with without_gc():
        detector = _load(args, tile)
        gc.freeze()
    atexit.register(gc.unfreeze)  # Otherwise Triton, which PyTorch imports, reports its objects as leaked.
    return detector


def _load(args: argparse.Namespace, tile: int | None) -> "Detector":
    from mmdet_gbd.apis.inference import Detector

    if is_onnx(args.weights or args.config):
        refused = dict.fromkeys(args.cfg_options)  # Parsing them would load MMEngine.
        return Detector(args.config, args.weights, args.device, args.amp, refused, tile)

    from mmdet_gbd.apis.config import parse_options
    from mmdet_gbd.ops.runtime import keep_few_kernels, keep_freed_memory

    keep_freed_memory()
    detector = Detector(args.config, args.weights, args.device, args.amp, parse_options(args.cfg_options), tile)
    if type(detector.model).__name__ == "FastRCNN":
        keep_few_kernels()
    return detector
