import hashlib
import io
import threading
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from mmengine.runner import CheckpointLoader

from mmdet_gbd import GBDError
from mmdet_gbd.files import cache_dir
from tests.faults import damage, room_for


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        if (content := self.server.files.get(self.path)) is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        if self.server.tags:
            self.send_header("ETag", f'"{zlib.adler32(content)}"')
        self.end_headers()
        self.wfile.write(self.server.in_transit(content))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("GBD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.tags, server.in_transit = {}, 0, True, bytes
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.load = lambda path: int(CheckpointLoader.load_checkpoint(server.url + path)["weight"][0])
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def checkpoint(value):
    torch.save({"weight": torch.full((2000,), float(value))}, file := io.BytesIO())
    return file.getvalue()


def copies():
    return [path for path in cache_dir("downloads").rglob("*") if path.is_file()]


def test_addresses_that_end_alike_give_their_own_models(server):
    paths = ["/a/epoch_4.pth", "/b/epoch_4.pth", "/b/epoch_4.pth?run=2", "/a/m-20240101.pth", "/b/m-20240101.pth"]
    server.files = {path: checkpoint(value) for value, path in enumerate(paths)}
    assert [server.load(path) for path in paths * 2] == [0, 1, 2, 3, 4] * 2


@pytest.mark.parametrize("tags", [True, False])
def test_a_file_that_changed_on_the_server_is_fetched_again(server, tags):
    server.tags = tags
    for value in (1, 2):
        server.files["/a.pth"] = checkpoint(value)
        assert server.load("/a.pth") == value
    assert len(copies()) == 1


def test_the_copy_serves_an_unchanged_file_and_a_missing_one(server, capsys):
    server.files["/a.pth"] = checkpoint(1)
    server.load("/a.pth")
    server.in_transit = lambda content: b""
    assert server.load("/a.pth") == 1 and "earlier download" not in capsys.readouterr().err
    server.files.clear()
    assert server.load("/a.pth") == 1 and "earlier download" in capsys.readouterr().err


def test_a_damaged_copy_is_fetched_again(server):
    server.files["/a.pth"] = checkpoint(1)
    server.load("/a.pth")
    damage(*copies())
    assert server.load("/a.pth") == 1
    assert [path.read_bytes() for path in copies()] == [server.files["/a.pth"]]


@pytest.mark.parametrize(
    ("in_transit", "cause"),
    [(lambda data: data[:3000], "the download failed"), (lambda data: data[:3000] + bytes(99) + data[3099:], "CRC")],
)
def test_a_bad_download_is_refused_and_not_kept(server, in_transit, cause):
    server.files["/a.pth"], server.in_transit = checkpoint(1), in_transit
    with pytest.raises(GBDError, match=f"^{server.url}/a.pth: .*{cause}"):
        server.load("/a.pth")
    assert not copies()


def test_a_file_saved_by_hand_is_used_and_never_deleted(server):
    with pytest.raises(GBDError, match="404") as error:
        server.load("/a.pth")
    placed = cache_dir("downloads") / str(error.value).rpartition("save it as ")[2]
    placed.parent.mkdir(parents=True, exist_ok=True)
    placed.write_bytes(checkpoint(3))
    assert (server.load("/a.pth"), server.requests) == (3, 1)
    damage(placed)
    with pytest.raises(GBDError, match=f"{placed.name}: .*damaged"):
        server.load("/a.pth")
    assert placed.exists()


def test_pytorchs_own_download_serves_while_it_matches_the_hash_in_its_name(server, tmp_path):
    content = checkpoint(1)
    stock = tmp_path / f"torch/hub/checkpoints/net-{hashlib.sha256(content).hexdigest()[:8]}.pth"
    stock.parent.mkdir(parents=True)
    stock.write_bytes(content)
    server.files[f"/{stock.name}"] = content
    assert (server.load(f"/{stock.name}"), server.requests) == (1, 0)
    damage(stock)
    assert (server.load(f"/{stock.name}"), server.load(f"/{stock.name}"), server.requests) == (1, 1, 1)


def test_a_full_disk_is_not_blamed_on_the_network(server):
    server.files["/a.pth"] = checkpoint(1)
    with room_for(4000), pytest.raises(GBDError, match=r"downloads.*\.pth: cannot be written"):
        server.load("/a.pth")
    assert not copies()
