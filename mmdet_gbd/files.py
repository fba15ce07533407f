"""Where our files live, and how they are written."""

import difflib
import errno
import hashlib
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mmdet_gbd.errors import GBDError

_PACKAGE = Path(__file__).resolve().parent
_IN_WHEEL = _PACKAGE / ".mim" / "configs"
CONFIG_ROOT = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "configs"
WEIGHTS_SCHEME = "mmdet_gbd://"
DEFAULT_DETECTOR = "faster_rcnn_gbd_dinov2_voc07"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DiskFullError(GBDError):
    """A disk, a quota or a limit on a file's size has no more room."""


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


def shipped_weights(name: str) -> Path:
    """Find the weights that `mmdet_gbd://NAME` stands for, where NAME is their config's."""
    known = {WEIGHTS_SCHEME + path.stem: path for path in (_PACKAGE / "weights").glob("*.safetensors")}
    if name not in known:
        raise GBDError(f"{name}: no such weights ship. These do: {', '.join(known)}.")
    return known[name]


def default_weights(config: str | None) -> str:
    """The shipped weights for a config file, where the user has named none."""
    if config is None or not Path(config).samefile(shipped_config(DEFAULT_DETECTOR)):
        raise GBDError(f"{config or 'The config'}: name its checkpoint. Weights ship only for {DEFAULT_DETECTOR}.")
    return WEIGHTS_SCHEME + DEFAULT_DETECTOR


def is_onnx(name: object) -> bool:
    """Whether what was given as weights or as a config names an exported model."""
    return isinstance(name, str | Path) and Path(name).suffix.lower() == ".onnx"


def is_model_file(name: object) -> bool:
    """Whether what was given as a config is a file that stands for a config and its weights."""
    return is_onnx(name) or (isinstance(name, str | Path) and Path(name).suffix == ".safetensors")


def cache_dir(kind: str) -> Path:
    """The folder for one kind of recomputable data: under `$GBD_CACHE`, or else the user's cache folder."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("GBD_CACHE") or user_cache / "mmdet-gbd") / kind


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


@contextmanager
def naming_full_disk(path: str | Path) -> Iterator[None]:
    """Report a full disk as a `DiskFullError` about `path`. The system's own error for a write names no file."""
    try:
        yield
    except GBDError:
        raise
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:  # `torch.save` raises its own error, with the system's as the cause.
            if isinstance(cause, OSError) and cause.errno in _NO_ROOM:
                raise DiskFullError(f"{path}: cannot be written: {cause.strerror}.") from error
            cause = cause.__context__
        raise


@contextmanager
def writing(path: str | Path) -> Iterator[None]:
    """Report any of the system's errors as a failure to write `path`."""
    try:
        with naming_full_disk(path):
            yield
    except OSError as error:
        raise GBDError(f"{path}: cannot be written: {error.strerror or error}.") from error


@contextmanager
def scratch_file(path: Path, ending: str = "") -> Iterator[Path]:
    """Yield an unused hidden name beside `path`. Whatever has that name when the block ends is deleted."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name[:40]}.{uuid.uuid4().hex[:8]}.partial{ending}")
    try:
        yield scratch
    finally:
        with suppress(OSError):
            scratch.unlink()


@contextmanager
def atomic_write(
    path: str | Path, durable: bool = True, when_whole: Callable[[Path], None] | None = None
) -> Iterator[Path]:
    """Yield a scratch path to write to. It becomes `path`, whole, only if the block ends without an error.

    Args:
        durable: wait until the disk has the bytes, so that they outlast a power cut as well as a killed process.
        when_whole: called with the scratch path just before it becomes `path`.
    """
    with writing(path), scratch_file(Path(path)) as scratch:
        yield scratch
        if durable:
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
        if when_whole:
            when_whole(scratch)
        scratch.replace(path)
