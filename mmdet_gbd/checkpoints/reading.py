"""Reading a checkpoint from a file or a URL. Damage is reported, and nothing in it is run."""

from pathlib import Path
from typing import Any

import torch
from mmengine.runner import CheckpointLoader

from mmdet_gbd.checkpoints.config_text import drop_executable_config
from mmdet_gbd.checkpoints.downloads import fetched
from mmdet_gbd.checkpoints.published import read_safetensors
from mmdet_gbd.checkpoints.torch_files import ChecksumError, read_torch_file
from mmdet_gbd.compat.pickles import CodeInPickleError
from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import WEIGHTS_SCHEME, shipped_weights
from mmdet_gbd.outputs import EARLIER


class MissingCheckpointError(GBDError, FileNotFoundError):
    """Also a `FileNotFoundError`, which is what MMEngine's own loader raises."""


def read_checkpoint(source: str | Path) -> dict[str, Any]:
    """A checkpoint or a bare state dict, on the CPU, from a file or from any address that MMEngine knows."""
    name = str(source)
    content = CheckpointLoader.load_checkpoint(name, "cpu") if "://" in name else read_file(name, "cpu")
    require_dictionary(content, name)
    return content


def require_dictionary(content: object, name: str) -> None:
    """MMEngine's loader returns whatever was saved, which may be a lone tensor or a list."""
    if not isinstance(content, dict):
        raise GBDError(f"{name}: expected a dictionary of weights, found a {type(content).__name__}.")


def require_checkpoint(filename: str | Path) -> Path:
    """The file of a local or shipped checkpoint."""
    path = shipped_weights(str(filename)) if str(filename).startswith(WEIGHTS_SCHEME) else Path(filename).expanduser()
    if not path.is_file():
        moved = [str(one) for one in path.parent.glob(f"{EARLIER}*/*") if one.name == path.name]
        hint = f" An earlier run's is now {' or '.join(sorted(moved))}" if moved else ""
        raise MissingCheckpointError(f"{filename}: no such checkpoint file.{hint}")
    return path


def read_file(filename: str, map_location: Any) -> Any:
    return _read(require_checkpoint(filename), filename, map_location)


def read_url(url: str, map_location: Any, model_dir: str | None, progress: bool) -> Any:
    with fetched(url, model_dir, progress) as (path, name):
        return _read(path, name, map_location)


def _read(path: Path, name: str, map_location: Any) -> Any:
    if map_location is None and not torch.cuda.is_available():
        map_location = "cpu"  # Otherwise a file that was saved on a GPU would be reported as damaged.
    try:
        content = read_safetensors(path) if path.suffix == ".safetensors" else read_torch_file(path, map_location)
        drop_executable_config(content)
    except GBDError:
        raise
    except (CodeInPickleError, ChecksumError, PermissionError) as error:
        raise GBDError(f"{name}: cannot be loaded: {getattr(error, 'strerror', error)}.") from error
    except Exception as error:  # A damaged pickle can raise anything.
        raise GBDError(f"{name}: cannot be loaded: it is cut short, damaged or not a checkpoint.") from error
    return content
