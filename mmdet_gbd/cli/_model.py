"""The arguments of the commands that run a trained model."""

import argparse
from typing import TYPE_CHECKING

from mmdet_gbd.cli._options import CONFIG_HELP, add_cfg_options, add_device_arguments

if TYPE_CHECKING:
    from mmdet_gbd.apis.inference import Detector


def add_model_arguments(parser: argparse.ArgumentParser, on_any_device: bool = True) -> None:
    """Add the options that `detector_from` reads."""
    parser.add_argument("--config", help=f"{CONFIG_HELP} (default: the shipped detector)")
    parser.add_argument("--weights", help="a best.safetensors, which needs no config, or the config's checkpoint")
    add_cfg_options(parser)
    if on_any_device:
        add_device_arguments(parser)
    else:
        parser.set_defaults(device="cpu", amp=False)


def detector_from(args: argparse.Namespace, tile: int | None = None) -> "Detector":
    from mmdet_gbd.apis.config import parse_options
    from mmdet_gbd.apis.inference import Detector
    from mmdet_gbd.ops.runtime import keep_freed_memory

    keep_freed_memory()
    return Detector(args.config, args.weights, args.device, args.amp, parse_options(args.cfg_options), tile)
