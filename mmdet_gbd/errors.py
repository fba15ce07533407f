"""The error that users can act on."""

import textwrap
import traceback

_LONGEST = 500


class GBDError(Exception):
    """Bad input or a broken setup. The message names the file and the cause; commands print it with no traceback."""


def own_message(error: BaseException) -> str:
    """A loader worker's error arrives with the worker's traceback in front of the message."""
    return str(error).rpartition(f"{type(error).__name__}: ")[2].strip()


def describe(error: BaseException) -> str:
    """Somebody else's error in one line. A bare `assert` says nothing, so its own line and place are given."""
    text = textwrap.shorten(own_message(error), _LONGEST).rstrip(".")
    if not text and (frames := traceback.extract_tb(error.__traceback__)):
        text = f"`{frames[-1].line}` in {frames[-1].filename}"
    return f"{type(error).__name__} ({text})"
