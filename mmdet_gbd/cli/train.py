"""Train a detector."""

import argparse

from mmdet_gbd.cli._options import add_config_arguments, add_runner_arguments, config_from, with_runner_arguments
from mmdet_gbd.errors import GBDError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, without_config="fine-tune the shipped detector on --data, into best.safetensors")
    parser.add_argument("--weights", metavar="FILE", help="without a config: start from this best.safetensors")
    parser.add_argument("--minutes", type=float, metavar="N", help="without a config: finish within N minutes")
    parser.add_argument("--masks", action="store_true", help="without a config: learn the masks in --data too")
    add_runner_arguments(parser)
    parser.add_argument(
        "--resume", nargs="?", const="auto", metavar="CHECKPOINT", help="go on from this or the last whole checkpoint"
    )
    parser.add_argument("--auto-scale-lr", action="store_true", help="scale the learning rate with the batch size")


def run(args: argparse.Namespace) -> None:
    if args.config and args.config.endswith(".safetensors") and not args.weights:
        args.config, args.weights = None, args.config
    if args.config is None and args.data is None:
        raise GBDError("Name a folder of labelled pictures with --data, or a config.")
    if args.config is not None and (args.weights is not None or args.minutes is not None):
        raise GBDError(
            f"{args.config}: a config sets its own start and length, so leave out either it or --weights and --minutes."
        )
    if args.config is not None and args.masks:
        raise GBDError(f"{args.config}: a config sets its own heads, so leave out either it or --masks.")
    from mmdet_gbd.apis.config import parse_options
    from mmdet_gbd.apis.finetune import config_for_folder
    from mmdet_gbd.apis.runs import train

    if args.config is None:
        cfg = config_for_folder(args.data, args.weights, args.minutes, parse_options(args.cfg_options), args.masks)
    else:
        cfg = config_from(args)
    train(with_runner_arguments(cfg, args), args.amp, args.resume, args.auto_scale_lr, args.device)
