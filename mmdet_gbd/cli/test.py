"""Score a checkpoint on the test split."""

import argparse

from mmdet_gbd.cli._options import add_config_arguments, add_runner_arguments, runner_config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("checkpoint", nargs="?", help="a checkpoint file or URL (default: the shipped weights)")
    add_runner_arguments(parser)
    parser.add_argument("--out", metavar="FILE.pkl", help="save the predictions, in MMDetection's format")
    parser.add_argument("--show-dir", metavar="DIR", help="draw the detections; a relative DIR goes in the log folder")
    parser.add_argument("--tta", action="store_true", help="test flips and scales, and merge them by box voting")
    parser.add_argument(
        "--average-with",
        nargs=2,
        action="append",
        default=[],
        metavar=("CONFIG", "CHECKPOINT"),
        help="average with this model's scores for the same proposals; can be repeated",
    )


def run(args: argparse.Namespace) -> None:
    from mmdet_gbd.apis.config import load_config
    from mmdet_gbd.apis.runs import evaluate

    cfg = runner_config_from(args)
    others = [(load_config(config), checkpoint) for config, checkpoint in args.average_with]
    evaluate(cfg, args.checkpoint, args.amp, args.out, args.show_dir, args.tta, others, args.device)
