import argparse
import collections
import datetime
import decimal
import fractions
import io
import pathlib
import pickle
import tarfile
import types
import uuid
import zipfile

import numpy as np
import pytest
import torch
from mmengine.config import Config, ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from mmdet_gbd import GBDError
from mmdet_gbd.checkpoints import downloads
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.checkpoints.unpickler import CheckpointUnpickler
from mmdet_gbd.compat.config_files import LiteralConfig
from tests.faults import damage

ORDINARY_DATA = [
    argparse.Namespace(lr=0.1, out=pathlib.Path("runs/a"), nested=types.SimpleNamespace(steps=range(1, 9, 2))),
    collections.defaultdict(list, {"a": [1]}),
    collections.defaultdict(int, {"a": 1}),
    collections.deque([1, 2], maxlen=5),
    collections.Counter("aab"),
    pathlib.PureWindowsPath("C:/runs"),
    *(slice(1, None), ..., {1}, frozenset({2}), b"", b"\xff", bytearray(b"a"), 1j, str),
    datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.timezone.utc),
    *(datetime.date(2020, 1, 2), datetime.time(3), datetime.timedelta(4)),
    *(decimal.Decimal("0.1"), fractions.Fraction(1, 3), uuid.UUID(int=5)),
    *(np.float32, np.int8(1), np.str_(""), np.datetime64("2020-01-02"), np.eye(2), np.array([{"a": 1}, None])),
    np.zeros(2, [("box", "f4", 4), ("name", "O")]),
    *(torch.device("cpu"), torch.bfloat16, torch.Size([2]), torch.__version__, torch.eye(2).to_sparse()),
    torch.nn.Parameter(torch.ones(2)),
    *(ConfigDict(a={"b": 1}), Config({"a": {"b": 1}}), LiteralConfig({"a": 1})),
]


def load(path):
    return CheckpointLoader.load_checkpoint(str(path), map_location="cpu")


@pytest.fixture
def saved_and_loaded(tmp_path):
    def run(content, **options):
        torch.save(content, tmp_path / "a.pth", **options)
        return load(tmp_path / "a.pth")

    return run


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [True, False])
def test_what_mmengine_stores_is_read(zipped, tmp_path):
    stored = {"weight": torch.ones(2), "log": HistoryBuffer([1.0, 3.0], [1, 1]), "best": np.float64(0.5)}
    torch.save(stored, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    loaded = load(tmp_path / "a.pth")
    assert (loaded["weight"].tolist(), loaded["log"].mean(), loaded["best"]) == ([1, 1], 2, 0.5)


@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}])
def test_ordinary_data_loads_as_itself(saved_and_loaded, options):
    loaded = saved_and_loaded({"meta": ORDINARY_DATA}, **options)["meta"]
    assert [(type(one), repr(one)) for one in loaded] == [(type(one), repr(one)) for one in ORDINARY_DATA]


@pytest.mark.skipif(not hasattr(torch.serialization, "safe_globals"), reason="this PyTorch has no list to add to")
def test_what_the_user_allowed_loads_and_stays_allowed(saved_and_loaded):
    content = {"member": tarfile.TarInfo("a"), "log": HistoryBuffer([1.0], [1])}
    with pytest.raises(GBDError, match=r"refers to tarfile\.TarInfo, which is code and not data"):
        saved_and_loaded(content)
    with torch.serialization.safe_globals([tarfile.TarInfo, np.ndarray, np.dtype]):
        before = set(torch.serialization.get_safe_globals())
        assert saved_and_loaded(content)["member"].name == "a"
        assert set(torch.serialization.get_safe_globals()) == before


def test_pytorchs_switch_for_safe_loading_changes_nothing(saved_and_loaded, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "1")
    assert saved_and_loaded({"log": HistoryBuffer([1.0], [1])})["log"].mean() == 1


def test_mmengines_loader_returns_and_raises_as_it_did(saved_and_loaded, tmp_path):
    assert saved_and_loaded([1, 2]) == [1, 2]
    with pytest.raises(GBDError, match=r"a\.pth: expected a dictionary of weights, found a list"):
        read_checkpoint(tmp_path / "a.pth")
    with pytest.raises(FileNotFoundError, match=r"gone\.pth: no such checkpoint"):
        load(tmp_path / "gone.pth")


@pytest.mark.parametrize(
    "config",
    [
        "model = dict(type='A', _delete_=True, std=[-1.0, 1 / 3])\ngpu_ids = range(0, 8)",
        "configs/a.py",
        "a b",
        {"a": 1},
    ],
)
def test_a_stored_config_that_is_data_is_kept(saved_and_loaded, config):
    assert saved_and_loaded({"meta": {"config": config}}) == {"meta": {"config": config}}


@pytest.mark.parametrize("kind", [dict, Config])
@pytest.mark.parametrize(
    "text",
    [
        "a = dict(b=print(1))",
        "import json",
        "dict = print\ndict(1)",
        "_base_ = 'other.py'",
        "custom_imports = dict(imports=['json'])",
        "a = '{{$NAME:b}}'",
    ],
)
def test_a_stored_config_that_resuming_would_run_is_dropped(saved_and_loaded, kind, text):
    assert saved_and_loaded({"meta": kind({"epoch": 1, "config": text})}) == {"meta": {"epoch": 1}}


@pytest.mark.parametrize("by_url", [False, True])
def test_a_checkpoint_cannot_run_code(by_url, tmp_path, monkeypatch):
    marker, path = tmp_path / "ran", tmp_path / "a.pth"
    monkeypatch.setattr(downloads, "_fetch", lambda *_: path)
    for payload in (
        Calls(pathlib.Path.touch, marker),
        Calls(open, str(marker), "w"),
        Calls(getattr, HistoryBuffer, "mro"),
    ):
        torch.save({"meta": payload}, path)
        with pytest.raises(GBDError, match=r"a\.pth: .*code and not data"):
            load("https://example.invalid/a.pth" if by_url else path)
    assert not marker.exists()


def test_a_config_object_cannot_read_a_file(saved_and_loaded):
    with pytest.raises(GBDError, match="cannot be loaded"):
        saved_and_loaded({"meta": Calls(Config, None, None, __file__)})


def test_a_checkpoint_cannot_change_a_class(tmp_path):
    (tmp_path / "a.pth").write_bytes(b"cargparse\nNamespace\n(N}Vchanged\nI1\nstb.")
    with pytest.raises(GBDError, match=r"definition of argparse\.Namespace, which is code"):
        load(tmp_path / "a.pth")
    assert not hasattr(argparse.Namespace, "changed")


def test_an_object_type_that_denies_holding_objects_is_refused(saved_and_loaded):
    function, arguments, state = np.dtype(object).__reduce__()
    forged = Calls(function, *arguments)
    forged.call += ((*state[:-1], 0),)
    with pytest.raises(GBDError, match="damaged"):
        saved_and_loaded({"meta": forged})


def test_the_source_of_a_module_is_refused():
    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return ("module", dict, "a.py", "pass") if value == "a module" else None

    Pickler(file := io.BytesIO(), 2).dump("a module")
    with pytest.raises(pickle.UnpicklingError, match="source of a module"):
        CheckpointUnpickler(io.BytesIO(file.getvalue())).load()


def test_the_tar_format_is_read_unless_it_has_links(tmp_path):
    members = {"storages": pickle.dumps(0) + pickle.dumps([]), "tensors": pickle.dumps(0), "pickle": pickle.dumps({})}
    with tarfile.open(tmp_path / "a.pth", "w") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    assert load(tmp_path / "a.pth") == {}
    with tarfile.open(tmp_path / "a.pth", "a") as archive:
        (link := tarfile.TarInfo("link")).type = tarfile.SYMTYPE
        archive.addfile(link)
    with pytest.raises(GBDError, match="cannot be loaded"):
        load(tmp_path / "a.pth")


def test_a_torchscript_program_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.pth", "w") as archive:  # Current PyTorch can no longer write one.
        archive.writestr("a/data.pkl", b"\x80\x02c__torch__.torch.nn.modules.linear\nLinear\n)\x81.")
        archive.writestr("a/constants.pkl", pickle.dumps((), protocol=2))
        archive.writestr("a/version", "3\n")
    with pytest.raises(GBDError, match=r"a\.pth: cannot be loaded.*__torch__"):
        load(tmp_path / "a.pth")


def test_a_cut_file_is_named(tmp_path):
    torch.save({"weight": torch.ones(999)}, tmp_path / "a.pth")
    (tmp_path / "a.pth").write_bytes((tmp_path / "a.pth").read_bytes()[:2000])
    with pytest.raises(GBDError, match=r"a\.pth: .*cut short"):
        load(tmp_path / "a.pth")


def test_damage_inside_a_tensor_is_named(tmp_path):
    torch.save({"weight": torch.ones(9999)}, tmp_path / "a.pth")
    damage(tmp_path / "a.pth")
    with pytest.raises(GBDError, match=r"a\.pth: .*fails its CRC"):
        load(tmp_path / "a.pth")


@pytest.mark.skipif(not hasattr(torch.serialization, "set_crc32_options"), reason="this PyTorch always writes CRCs")
def test_a_checkpoint_saved_without_crcs_is_read(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"weight": torch.ones(2)}, tmp_path / "a.pth")
    finally:
        torch.serialization.set_crc32_options(True)
    assert load(tmp_path / "a.pth")["weight"].tolist() == [1, 1]
