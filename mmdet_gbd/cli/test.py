"""Score a checkpoint on the test split."""

import argparse

from mmdet_gbd.cli._options import add_config_arguments, add_runner_arguments, runner_config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("checkpoint", help="a checkpoint file or URL")
    add_runner_arguments(parser)
    parser.add_argument("--out", metavar="FILE.pkl", help="save the predictions, in MMDetection's format")
    parser.add_argument("--show-dir", metavar="DIR", help="draw the detections; a relative DIR goes in the log folder")


def run(args: argparse.Namespace) -> None:
    from mmdet_gbd.apis.runs import evaluate

    evaluate(runner_config_from(args), args.checkpoint, amp=args.amp, out=args.out, show_dir=args.show_dir)
