"""Detect objects in pictures, folders and videos."""

import argparse
import signal

from mmdet_gbd.cli._model import add_model_arguments, detector_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="a picture, a video, or a folder of them")
    add_model_arguments(parser)
    parser.add_argument(
        "--out-dir",
        metavar="DIR",
        help="for predictions.json and the drawings (default: the next of detections/1, 2, ...)",
    )
    parser.add_argument(
        "--score-thr", type=float, metavar="T", help="lowest score kept (default: the model's own, or else 0.3)"
    )
    parser.add_argument(
        "--tile",
        nargs="?",
        type=int,
        const=True,
        metavar="SIZE",
        help="find small objects in overlapping tiles of SIZE pixels, or of the model's own size; 0 for no tiles "
        "(default: as the model was trained)",
    )
    parser.add_argument("--no-draw", dest="draw", action="store_false", help="write only predictions.json")


def run(args: argparse.Namespace) -> int:
    from mmdet_gbd.apis.detect import detect_files

    detector = detector_from(args, args.tile)
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that `kill` finishes the video too.
    try:
        outcome = detect_files(detector, args.inputs, args.out_dir, args.score_thr, args.draw)
    finally:
        signal.signal(signal.SIGTERM, usual)
    print(f"{outcome.tally()}\n{outcome}".lstrip())
    return 1 if outcome.errors else 0
