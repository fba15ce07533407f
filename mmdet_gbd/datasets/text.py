"""The text of annotation files and lists."""

import json
from pathlib import Path
from typing import Any

from mmdet_gbd.errors import GBDError


def read_text(path: str | Path) -> str:
    """A UTF-8 file's text, without any byte-order mark."""
    try:
        return Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise GBDError(f"{path}: it must be saved as UTF-8.") from error
    except OSError as error:
        raise GBDError(f"{path}: cannot be read: {error.strerror}.") from error


def read_list(path: str | Path) -> list[str]:
    """The lines that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_json(path: str | Path) -> Any:
    """A JSON file's content."""
    try:
        return json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise GBDError(f"{path}: not valid JSON ({error}). It must be whole, and saved as UTF-8.") from error
