"""The files that `torch.save` writes: a zip archive or, before PyTorch 1.6, a row of pickles or a tar archive."""

import contextlib
import tarfile
import types
import zipfile
from pathlib import Path
from typing import IO, Any

import torch

from mmdet_gbd.checkpoints.unpickler import CheckpointUnpickler

_PICKLE_MODULE = types.SimpleNamespace(
    Unpickler=CheckpointUnpickler, load=lambda file, **options: CheckpointUnpickler(file, **options).load()
)


class ChecksumError(Exception):
    """A record of a zip archive does not match its CRC."""


def read_torch_file(path: Path, map_location: Any) -> Any:
    """As `torch.load`, with our unpickler.

    It calls the two readers behind `torch.load`, which itself hands a TorchScript program to `torch.jit.load`, and
    takes no unpickler where `TORCH_FORCE_WEIGHTS_ONLY_LOAD` is set.
    """
    with path.open("rb") as file, torch.sparse.check_sparse_tensor_invariants():
        if torch.serialization._is_zipfile(file):
            _check_crcs(path)
            with torch.serialization._open_zipfile_reader(file) as archive:
                return torch.serialization._load(archive, map_location, _PICKLE_MODULE, encoding="utf-8")
        _refuse_tar_links(file)
        return torch.serialization._legacy_load(file, map_location, _PICKLE_MODULE, encoding="utf-8")


def is_whole(path: Path) -> bool:
    """Whether a checkpoint in the zip format was written to its end, and still passes its CRCs."""
    try:
        _check_crcs(path)
    except PermissionError:
        raise
    except Exception:  # Damage to the archive's own headers can raise anything.
        return False
    return True


def _check_crcs(path: Path) -> None:
    """Read every record against its CRC, which PyTorch does not."""
    with zipfile.ZipFile(path) as archive:
        for record in archive.infolist():
            if record.CRC:  # `torch.serialization.set_crc32_options(False)` leaves 0.
                with archive.open(record) as content:
                    try:
                        while content.read(2**20):
                            pass
                    except zipfile.BadZipFile as error:
                        raise ChecksumError("it is damaged, and fails its CRC check") from error


def _refuse_tar_links(file: IO[bytes]) -> None:
    """PyTorch unpacks a tar archive onto the disk, where a link would reach the user's other files."""
    with contextlib.suppress(tarfile.TarError), tarfile.open(fileobj=file, mode="r:") as archive:
        if not all(member.isfile() for member in archive):
            raise ValueError("a member of the archive is not a plain file")
    file.seek(0)
