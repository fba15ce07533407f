"""Refit a checkpoint's last layer as R-CNN does: a linear SVM and a ridge box regressor for each class."""

import argparse

from mmdet_gbd.cli._options import add_config_arguments, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("checkpoint", help="a checkpoint file or URL")
    parser.add_argument("--out", required=True, metavar="FILE.pth", help="the new checkpoint, for the same config")
    parser.add_argument("--images", type=int, default=2000, help="the most training images to use (default: 2000)")
    parser.add_argument("--cost", type=float, default=1e-4, help="the SVMs' C (default: 0.0001)")


def run(args: argparse.Namespace) -> None:
    from mmdet_gbd.recipes.svm import refit

    for fit in refit(config_from(args), args.checkpoint, args.out, args.images, args.cost):
        scores = f"SVM on {fit.objects} objects" if fit.objects else "too few examples for an SVM, classifier kept"
        boxes = f"ridge on {fit.close} regions" if fit.close else "too few close regions for ridge, regressor kept"
        print(f"{fit.name}: {scores}; {boxes}")
    print(f"Wrote {args.out}.")
