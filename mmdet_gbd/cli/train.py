"""Train a detector."""

import argparse

from mmdet_gbd.cli._options import add_config_arguments, add_runner_arguments, runner_config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_runner_arguments(parser)
    parser.add_argument(
        "--resume", nargs="?", const="auto", metavar="CHECKPOINT", help="go on from this or the last whole checkpoint"
    )
    parser.add_argument("--auto-scale-lr", action="store_true", help="scale the learning rate with the batch size")


def run(args: argparse.Namespace) -> None:
    from mmdet_gbd.apis.runs import train

    train(runner_config_from(args), args.amp, args.resume, args.auto_scale_lr, args.device)
