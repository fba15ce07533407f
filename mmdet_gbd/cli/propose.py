"""Make, import or export a config's region proposals, and print their recall."""

import argparse
import os

from mmdet_gbd.cli._options import add_config_arguments, config_from
from mmdet_gbd.errors import GBDError

FORMATS = ("mmdet3", "mmdet2", "detectron2", "selective-search", "mcg", "gbd", "fast-rcnn")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    splits = ["train", "val", "test"]
    parser.add_argument("--splits", nargs="+", choices=splits, default=splits, help="default: all")
    origin = parser.add_mutually_exclusive_group()
    origin.add_argument(
        "--rpn", nargs=2, metavar=("CONFIG", "CHECKPOINT"), help="use an RPN or two-stage model, not selective search"
    )
    origin.add_argument(
        "--import",
        dest="imports",
        nargs="+",
        metavar="PATH",
        help="read another tool's files: one for all datasets, or one for each in order",
    )
    parser.add_argument("--format", choices=FORMATS, help="of the imported files")
    parser.add_argument("--out", metavar="FILE.gbdp", help="write the proposals to this store")
    parser.add_argument("--export", metavar="DIR", help="write an MMDetection 3 proposal_file for each dataset here")


def _check(args: argparse.Namespace) -> None:
    if bool(args.imports) != bool(args.format):
        raise GBDError(f"--import and --format go together. The formats are {', '.join(FORMATS)}.")
    if args.imports and not (args.out or args.export):
        raise GBDError("--import needs a place for the result: --out FILE.gbdp or --export DIR.")
    if args.out and not args.out.endswith(".gbdp"):
        raise GBDError(f"--out {args.out}: a store's name ends in .gbdp. --export writes MMDetection's .pkl files.")


def run(args: argparse.Namespace) -> None:
    _check(args)
    from mmdet_gbd.proposals import exchange

    cfg = config_from(args)
    if args.rpn:
        config, checkpoint = (os.path.abspath(path) if os.path.exists(path) else path for path in args.rpn)
        cfg.merge_from_dict({"proposals.config": config, "proposals.checkpoint": checkpoint})
    exchange.check_destinations(cfg, args.splits, args.imports or [], args.out, args.export)
    if args.imports:
        datasets = exchange.import_proposals(cfg, args.imports, args.format, args.splits)
    else:
        datasets = exchange.make_proposals(cfg, args.splits, unfiltered=bool(args.export or args.out))
    print(*datasets, sep="\n")

    if args.export:
        for path in exchange.export_mmdet3(datasets, args.export):
            print(f"Wrote {path.resolve()}, for that dataset's proposal_file.")
    if args.out:
        exchange.save_store(datasets, args.out)
    if args.out or not args.export:
        print(exchange.how_to_use(cfg, args.out, imported=bool(args.imports)))
