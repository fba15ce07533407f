"""Speed up a checkpoint's fully connected layers by truncated SVD, as Fast R-CNN does."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a checkpoint file or URL")
    parser.add_argument("--out", required=True, metavar="FILE.pth", help="the new checkpoint, for the same config")
    parser.add_argument("--keep", type=float, default=0.25, help="share of singular values to keep (default: 0.25)")


def run(args: argparse.Namespace) -> None:
    from mmdet_gbd.recipes.svd import compress

    for layer in compress(args.checkpoint, args.out, args.keep):
        print(f"{layer.name}: rank {layer.rank}, {layer.cost:.0%} of the multiplications, error {layer.error:.0%}")
    print(f"Wrote {args.out}.")
