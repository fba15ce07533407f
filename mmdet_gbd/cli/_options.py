"""Arguments that several commands share."""

import argparse
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mmengine.config import Config

CONFIG_HELP = "a config file, or the bare name of a shipped config"


def add_cfg_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="override config entries"
    )


def add_config_arguments(parser: argparse.ArgumentParser, without_config: str | None = None) -> None:
    """Add CONFIG, `--data` and `--cfg-options`, which `config_from` reads. CONFIG is optional if it has a default."""
    if without_config:
        parser.add_argument("config", nargs="?", help=f"{CONFIG_HELP} (default: {without_config})")
    else:
        parser.add_argument("config", help=CONFIG_HELP)
    parser.add_argument(
        "--data", metavar="DIR", help="use this COCO, VOC, YOLO or LabelMe folder instead of the config's data"
    )
    add_cfg_options(parser)


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    parser.add_argument("--amp", action="store_true", help="the best mixed precision that the device has")


def add_runner_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `train` and `test` share."""
    parser.add_argument(
        "--work-dir", help="folder for logs and checkpoints (default: in work_dirs, named after CONFIG or DIR)"
    )
    add_device_arguments(parser)
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none", help="job launcher")
    parser.add_argument("--local-rank", "--local_rank", type=int, default=0, help="set by the launcher")


def config_from(args: argparse.Namespace) -> "Config":
    from mmdet_gbd.apis.config import load_config, parse_options

    return load_config(args.config, parse_options(args.cfg_options), data=getattr(args, "data", None))


def with_runner_arguments(cfg: "Config", args: argparse.Namespace) -> "Config":
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    cfg.launcher = args.launcher
    if args.work_dir is not None:
        cfg.work_dir = args.work_dir
    return cfg
