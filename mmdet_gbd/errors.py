"""The error that users can act on."""


class GBDError(Exception):
    """Bad input or a broken setup. The message names the file and the cause; commands print it with no traceback."""
