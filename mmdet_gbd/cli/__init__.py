"""The `mmdet-gbd` command.

Each public module here is one subcommand, with `add_arguments(parser)` and `run(args)`; its docstring is the help text.
They import the heavy packages inside `run`, so that `--help` answers at once.
"""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Sequence

from mmdet_gbd import GBDError, __version__


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mmdet-gbd", description="GBD-Net for MMDetection.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"{__name__}.{found.name}")
            command = commands.add_parser(found.name.replace("_", "-"), help=module.__doc__, description=module.__doc__)
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return the exit status."""
    args = _build_parser().parse_args(argv)
    try:
        return args.run(args) or 0
    except (GBDError, OSError) as error:
        # A loader worker's error arrives with the worker's traceback in front of the message.
        message = str(error).rpartition(f"{type(error).__name__}: ")[2].strip()
        print(f"error: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
