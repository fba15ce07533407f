"""Check a config's data, and print its classes, images and boxes, and what is dropped."""

import argparse
import json
import sys
from contextlib import redirect_stdout

from mmdet_gbd.cli._options import add_config_arguments, config_from
from mmdet_gbd.errors import GBDError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, without_config="what `train --data` would run")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def run(args: argparse.Namespace) -> None:
    if args.config is None and args.data is None:
        raise GBDError("Name a folder of labelled pictures with --data, or a config.")
    with redirect_stdout(sys.stderr):  # MMEngine logs to standard output, and a config may print.
        from mmdet_gbd.apis.config import finetune_config
        from mmdet_gbd.datasets import check_config
        from mmdet_gbd.datasets.fitting import fit_to_data

        args.config = args.config or finetune_config()
        cfg = config_from(args)
        for line in fit_to_data(cfg):
            print(f"fit_to_data: {line}")
        report = check_config(cfg)
    print(json.dumps(report.as_json()) if args.json else report.table())
