"""The `mmdet-gbd` command.

Each public module here is one subcommand, with `add_arguments(parser)` and `run(args)`; its docstring is the help text.
They import the heavy packages inside `run`, so that `--help` answers at once.
"""

import argparse
import importlib
import io
import pkgutil
import sys
import traceback
from collections.abc import Sequence

from mmdet_gbd import GBDError, __version__
from mmdet_gbd.compat.stack import prepare_stack
from mmdet_gbd.errors import describe, own_message

_RUN_A_MODEL = ("benchmark", "propose", "svm", "test", "train")  # `detector_from` does the same for the others.


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mmdet-gbd", description="GBD-Net for MMDetection.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"{__name__}.{found.name}")
            command = commands.add_parser(found.name.replace("_", "-"), help=module.__doc__, description=module.__doc__)
            module.add_arguments(command)
            command.add_argument("--traceback", action="store_true", help="show where an error came from")
            command.set_defaults(run=module.run, command=found.name)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return the exit status."""
    args = _build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Redirected on Windows, it cannot hold every class name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if args.command != "detect":  # Which runs an exported model without MMDetection
            prepare_stack()
        if args.command in _RUN_A_MODEL:
            from mmdet_gbd.ops.runtime import keep_freed_memory

            keep_freed_memory()
        return args.run(args) or 0
    except Exception as error:
        if args.traceback:
            traceback.print_exc()
        if isinstance(error, GBDError | OSError):
            message = own_message(error)
        else:
            message = describe(error) + ("" if args.traceback else ". Add --traceback to see where it came from.")
        print(f"error: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
