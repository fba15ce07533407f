"""Where our files live, and how they are written."""

import difflib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmdet_gbd.errors import GBDError

_PACKAGE = Path(__file__).resolve().parent
_IN_WHEEL = _PACKAGE / ".mim" / "configs"
CONFIG_ROOT = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "configs"


def shipped_config(name: str) -> Path:
    """Find a shipped config by its path under `configs/` or by its bare name."""
    if (CONFIG_ROOT / name).is_file():
        return CONFIG_ROOT / name
    known = {path.stem: path for path in (CONFIG_ROOT / "gbd").rglob("*.py")}
    bare = name.removesuffix(".py")
    if bare in known:
        return known[bare]
    close = difflib.get_close_matches(Path(bare).name, known, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"The shipped configs are in {CONFIG_ROOT / 'gbd'}."
    raise GBDError(f"{name}: no such file, and no shipped config has this name. {hint}")


def cache_dir(kind: str) -> Path:
    """The folder for one kind of recomputable data: under `$GBD_CACHE`, or else the user's cache folder."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("GBD_CACHE") or user_cache / "mmdet-gbd") / kind


@contextmanager
def atomic_write(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path to write to. It becomes `path`, whole, only if the block ends without an error."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
