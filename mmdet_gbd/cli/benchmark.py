"""Time the block, or a config's detector, against a baseline."""

import argparse

from mmdet_gbd.cli._options import CONFIG_HELP, add_cfg_options, config_from

# The share of 1,000 proposals that the trained VOC2007 model's screen passes by default: see docs/performance.md.
MEASURED_SHARE = 0.11


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, got {text}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", help=f"{CONFIG_HELP} (default: time the block alone)")
    parser.add_argument("--regions", type=_positive, nargs="+", help="default: 100 for the block, 1000 for a detector")
    parser.add_argument("--repeats", type=_positive, default=3, help="timed turns for each side (default: 3)")
    parser.add_argument("--device", help="cpu or cuda (default: cuda where there is one)")
    parser.add_argument("--amp", action="store_true", help="run ours in mixed precision")
    parser.add_argument("--equal-precision", action="store_true", help="apply --amp to the baseline too")
    block = parser.add_argument_group("the block")
    block.add_argument("--channels", type=_positive, nargs="+", default=[608])
    block.add_argument("--size", type=_positive, nargs="+", default=[14], help="pooled height and width")
    detector = parser.add_argument_group("a detector")
    detector.add_argument("--train", action="store_true", help="time a training step instead of inference")
    detector.add_argument("--against", choices=["plain", "stock"], default="plain", help="stock is for the drop-ins")
    detector.add_argument("--image-size", type=_positive, nargs=2, default=[525, 700], metavar=("H", "W"))
    detector.add_argument(
        "--screen-share", type=float, default=MEASURED_SHARE, help="of regions to pass (default: %(default)s)"
    )
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from mmdet_gbd.benchmark.report import benchmark_block, benchmark_detector
    from mmdet_gbd.benchmark.workloads import Setup
    from mmdet_gbd.engine.devices import choose_device, choose_precision
    from mmdet_gbd.errors import GBDError

    device = choose_device(args.device, need_gpu_to_work=True)
    setup = Setup(device, choose_precision(device, args.amp), args.equal_precision)
    if args.config is not None:
        options = {"train": args.train, "against": args.against, "screen_share": args.screen_share}
        shape = tuple(args.image_size)
        tables = benchmark_detector(setup, config_from(args), shape, args.regions or [1000], args.repeats, **options)
    elif args.train or args.against != "plain":
        raise GBDError("--train and --against need a CONFIG.")
    else:
        tables = benchmark_block(setup, args.channels, args.size, args.regions or [100], args.repeats)
    for table in tables:
        print(table, flush=True)
