"""Draw one detection's contexts, its gates, and its score with each context's messages cut."""

import argparse
from pathlib import Path

from mmdet_gbd.cli._model import add_model_arguments, detector_from
from mmdet_gbd.outputs import check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("picture", type=Path)
    add_model_arguments(parser)
    parser.add_argument("--rank", type=int, default=1, metavar="N", help="explain the N-th best detection (default: 1)")
    parser.add_argument("--label", metavar="NAME", help="count only the detections of this class")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help=".jpg, .png, .pdf or .svg (default: PICTURE_NAME.explained.jpg, here)"
    )


def run(args: argparse.Namespace) -> None:
    out = args.out or Path(f"{args.picture.stem}.explained.jpg")
    check_output(out, [args.picture])
    from mmdet_gbd.apis.explain import explain
    from mmdet_gbd.inference.explain_figure import save_figure

    explanation = explain(detector_from(args), args.picture, args.rank, args.label)
    save_figure(explanation, out)
    print(f"{explanation}\nWrote {out}")
