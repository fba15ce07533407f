"""Run as a program in a fresh process: writes, as JSON, what importing all of mmdet_gbd does to OpenMMLab's code."""

import functools
import hashlib
import importlib
import inspect
import json
import pickle
import pkgutil
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np

import mmdet_gbd  # Only the stand-in for MMCV's extension, without which mmdet.models cannot be imported.

_PACKAGES = ("mmengine", "mmcv", "mmdet")
_ABSENT = object()


def _is_theirs(module_name):
    return str(module_name).partition(".")[0] in _PACKAGES and module_name != "mmcv._ext"


def namespaces():
    """Every loaded module of OpenMMLab's, their classes and registries, and the checkpoint loader's schemes."""
    from mmengine.registry import Registry
    from mmengine.runner import CheckpointLoader

    found = {"CheckpointLoader schemes": CheckpointLoader._schemes}
    for name, module in list(sys.modules.items()):
        if _is_theirs(name):
            found[name] = vars(module)
            for value in vars(module).values():
                if inspect.isclass(value) and _is_theirs(value.__module__):
                    found[f"{value.__module__}.{value.__qualname__}"] = vars(value)
                elif isinstance(value, Registry):
                    found[f"registry {value.scope}.{value.name}"] = value.module_dict
    return {name: dict(entries) for name, entries in found.items()}


def replacements(before, after):
    """The file of each changed value. An attribute added to a class counts too, since it can hide an inherited one."""
    found = {}
    for owner, old in before.items():
        is_class = "__module__" in old
        for name in old.keys() | (after[owner].keys() if is_class else set()):
            was, now = old.get(name, _ABSENT), after[owner].get(name, _ABSENT)
            if now is not was and not _is_bookkeeping(name):
                found[f"{owner}: {name}"] = _file_of(now)
    return found


def _is_bookkeeping(name):
    """Python's own caches, and the table that `register_scheme` sorts anew, whose entries are compared one by one."""
    return name in ("__slotnames__", "__annotations__", "__warningregistry__", "_schemes")


def _file_of(value):
    """By its code, which `functools.wraps` does not disguise."""
    while isinstance(value, staticmethod | classmethod | property | functools.partial) or inspect.ismethod(value):
        value = getattr(value, "fget", None) or getattr(value, "func", None) or value.__func__
    if inspect.isclass(value):
        return inspect.getfile(value)
    return value.__code__.co_filename if inspect.isfunction(value) else repr(value)


def write_data(folder):
    import cv2
    from mmengine.structures import InstanceData

    (folder / "images").mkdir()
    cv2.imwrite(str(folder / "images/a.png"), np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8))
    content = dict(
        images=[dict(id=1, file_name="a.png", width=64, height=48)],
        annotations=[dict(id=1, image_id=1, category_id=1, bbox=[20, 10, 30, 24], area=720)],
        categories=[dict(id=1, name="person")],
    )
    (folder / "a.json").write_text(json.dumps(content))
    entry = InstanceData(bboxes=np.float32([[1, 2, 30, 40], [20, 10, 50, 34]]), scores=np.float32([0.25, 0.75]))
    entry.set_metainfo(dict(options=Namespace(count=2)))  # Our own reader would refuse this.
    (folder / "a.pkl").write_bytes(pickle.dumps({"images/a.png": entry}))


def stock_results(folder):
    """Every key and value that stock pipelines give, on a stock dataset with a `proposal_file`."""
    from mmdet.registry import DATASETS

    def plain(value):
        value = getattr(value, "tensor", value)
        if hasattr(value, "to_dict") or isinstance(value, dict):
            return {key: plain(one) for key, one in value.items()}
        if hasattr(value, "shape"):
            array = np.asarray(value)
            return array.tolist() if array.size < 20 else hashlib.sha256(array.tobytes()).hexdigest()
        return repr(value)

    pipelines = {
        "proposal_file": [dict(type="LoadProposals"), dict(type="PackDetInputs")],
        "array": [dict(type="LoadImageFromNDArray")],
        "Expand": [dict(type="Expand", prob=1.0), dict(type="MinIoURandomCrop")],
        "Pad": [dict(type="RandomCrop", crop_size=(40, 40)), dict(type="Pad", size=(64, 64))],
        "RandomAffine": [dict(type="RandomAffine"), dict(type="RandomShift", prob=1.0, max_shift_px=4)],
    }
    dataset = dict(type="CocoDataset", data_root=str(folder), ann_file="a.json", data_prefix=dict(img="images"))
    results = {}
    for name, steps in pipelines.items():
        np.random.seed(0)
        pipeline = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations"), *steps]
        results[name] = plain(DATASETS.build(dataset | dict(proposal_file="a.pkl", pipeline=pipeline))[0])
    return results


def main(folder):
    from mmdet.utils import register_all_modules

    register_all_modules()
    for name in ("mmdet.apis", "mmengine.infer", "mmengine.runner", "mmengine.hub"):
        importlib.import_module(name)
    write_data(folder)
    report = {"results before": stock_results(folder)}
    before = namespaces()

    mmdet_gbd.register_all()
    report["register_all"] = replacements(before, namespaces())
    for module in pkgutil.walk_packages(mmdet_gbd.__path__, "mmdet_gbd."):
        try:
            importlib.import_module(module.name)
        except ModuleNotFoundError as error:  # An optional dependency is not installed.
            if error.name.partition(".")[0] in (*_PACKAGES, "mmdet_gbd"):
                raise
    report["every module"] = replacements(before, namespaces())
    report["results after"] = stock_results(folder)
    (folder / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
