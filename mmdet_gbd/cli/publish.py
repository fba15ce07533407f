"""Write a checkpoint as a small safetensors file, without the optimiser and a frozen public backbone."""

import argparse
from pathlib import Path

from mmdet_gbd.cli._options import CONFIG_HELP, add_cfg_options, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help=CONFIG_HELP)
    parser.add_argument("checkpoint", help="a checkpoint file or URL")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.safetensors")
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from mmdet_gbd.checkpoints.publish import publish

    publish(config_from(args), args.checkpoint, args.out)
    print(f"Wrote {args.out}: {args.out.stat().st_size / 1e6:.1f} MB")
