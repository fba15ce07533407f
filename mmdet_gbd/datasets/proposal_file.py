"""Reading a dataset's `proposal_file`, which is a pickle, without running any code in it."""

import io
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.datasets import BaseDetDataset
from mmengine.fileio import get_local_path
from mmengine.utils import is_abs

from mmdet_gbd.compat.pickles import DataUnpickler
from mmdet_gbd.errors import GBDError


class _Fields:
    """Stands in for a pickled `InstanceData`."""

    def __setstate__(self, state: dict) -> None:
        self.fields = state


def _storage(data: bytes) -> Any:
    """Stands in for PyTorch's reader of a pickled tensor's values, which trusts them."""
    stream = io.BytesIO(data)
    names = {f"torch.{kind}Storage": dtype for kind, dtype in _STORAGE_TYPES.items()}
    described: list[Any] = []

    class Unpickler(DataUnpickler):
        def persistent_load(self, description: Any) -> None:
            described.append(description)

    for _ in ("magic number", "protocol", "system", "storage", "keys"):
        Unpickler(stream, names).load()
    return np.frombuffer(data, described[0][1], offset=stream.tell() + 8)  # The values follow their count.


def _tensor(values: np.ndarray, offset: int, shape: tuple, strides: tuple, *_: Any) -> np.ndarray:
    return torch.tensor(values).as_strided(shape, strides, offset).numpy()


_STORAGE_TYPES = {"Half": "<f2", "Float": "<f4", "Double": "<f8", "Short": "<i2", "Int": "<i4", "Long": "<i8"}
_STAND_INS = {
    "mmengine.structures.instance_data.InstanceData": _Fields,
    "torch.storage._load_from_bytes": _storage,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "detectron2.structures.boxes.BoxMode": int,
}


def read_pickle(path: str | Path) -> Any:
    """A pickle of arrays, tensors and `InstanceData`, read without their own classes."""
    with open(path, "rb") as file:
        return DataUnpickler(file, _STAND_INS, encoding="latin1").load()  # Latin-1 reads Python 2's arrays.


def mmdet3_key(image_path: str) -> str:
    """An image's name in an MMDetection 3 file: `folder/file`."""
    return os.path.join(os.path.basename(os.path.dirname(image_path)), os.path.basename(image_path))


def read_mmdet3(path: str | Path, image_paths: Sequence[str]) -> list[Mapping[str, Any] | None]:
    """Each image's entry in an MMDetection 3 file, with `bboxes` and perhaps `scores`; None if it has none."""
    entries = {key.replace("\\", "/"): getattr(entry, "fields", entry) for key, entry in read_pickle(path).items()}
    keys = [mmdet3_key(image) for image in image_paths]
    if entries.keys().isdisjoint(keys):  # The folder has been renamed; file names will do where they are unique.
        uses = Counter(map(os.path.basename, entries))
        entries = {name: entry for key, entry in entries.items() if uses[name := os.path.basename(key)] == 1}
        keys = [os.path.basename(key) for key in keys]
    return [entries.get(key) for key in keys]


@contextmanager
def reading(path: str | Path, expected: str) -> Iterator[None]:
    """Turn whatever a reader raises into one error that names the file."""
    try:
        yield
    except GBDError:
        raise
    except FileNotFoundError as error:
        raise GBDError(f"{path}: no such proposal file.") from error
    except Exception as error:  # A damaged file, or one of another format, can raise anything.
        raise GBDError(f"{path}: cannot be read as {expected}: {type(error).__name__} ({error}).") from error


def no_proposals_for(images: Sequence[str]) -> str:
    """The sentence that names images without proposals."""
    more = f" and {len(images) - 5:,} more" if len(images) > 5 else ""
    return f"no proposals for {', '.join(images[:5])}{more}."


def load_proposal_file(dataset: BaseDetDataset) -> None:
    """Do as MMDetection's `load_proposals` does, but run no code in the file and ignore its extra images."""
    name = str(dataset.proposal_file)
    path = name if is_abs(name) else os.path.join(dataset.data_root or "", name)
    image_paths = [image["img_path"] for image in dataset.data_list]
    with reading(path, "mmdet3 proposals"), get_local_path(path, dataset.backend_args) as local:
        missing = []
        for image, entry in zip(dataset.data_list, read_mmdet3(local, image_paths), strict=True):
            if entry is None:
                missing.append(image["img_path"])
                continue
            boxes = np.asarray(entry["bboxes"], np.float32)
            image["proposals"] = {"bboxes": boxes if boxes.size else boxes.reshape(0, 4)}
            if entry.get("scores") is not None:
                image["proposals"]["scores"] = np.asarray(entry["scores"], np.float32).ravel()
    if missing:
        raise GBDError(f"{path}: {no_proposals_for(missing)}")
