"""Score a checkpoint on the test split."""

import argparse
from pathlib import Path

from mmdet_gbd.cli._options import add_config_arguments, add_runner_arguments, config_from, with_runner_arguments
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import is_model_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, without_config="the architecture in --weights, or the shipped detector")
    parser.add_argument("checkpoint", nargs="?", help="a checkpoint file or URL (default: the shipped weights)")
    parser.add_argument("--weights", metavar="FILE", help="the checkpoint; a best.safetensors or .onnx needs no config")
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
    if args.checkpoint and args.weights:
        raise GBDError(f"Name one checkpoint: {args.checkpoint} or --weights {args.weights}.")
    if args.config is None or is_model_file(args.config):
        if args.data is None:
            raise GBDError("Name a folder of labelled pictures with --data, or a config.")
        args.work_dir = args.work_dir or f"work_dirs/{Path(args.data).expanduser().resolve().name}_test"
    from mmdet_gbd.apis.config import config_and_weights, load_config
    from mmdet_gbd.apis.runs import evaluate

    args.config, args.checkpoint = config_and_weights(args.config, args.checkpoint or args.weights)
    cfg = with_runner_arguments(config_from(args), args)
    others = [(load_config(config), checkpoint) for config, checkpoint in args.average_with]
    evaluate(cfg, args.checkpoint, args.amp, args.out, args.show_dir, args.tta, others, args.device)
