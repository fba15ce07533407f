"""Checkpoints that are named by a URL.

Each URL has a folder in the cache. The copy there is called `VERSION-SHA256.SUFFIX`, after the version that the server
stated and after its own content, so its name tells whether it is stale and whether it is damaged.
"""

import contextlib
import re
import sys
from collections.abc import Iterator
from http.client import HTTPException, HTTPResponse, IncompleteRead
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import Request, urlopen

import torch
import xxhash
from tqdm import tqdm

from mmdet_gbd.errors import GBDError
from mmdet_gbd.files import cache_dir, scratch_file, sha256, writing

_TIMEOUT, _TIMEOUT_WITH_A_COPY = 120, 10  # seconds
_UNSTATED = "unstated"


@contextlib.contextmanager
def fetched(url: str, model_dir: str | None = None, progress: bool = True) -> Iterator[tuple[Path, str]]:
    """Yield a local file with what `url` holds, and its name for messages.

    If the server cannot be reached, the last whole download serves. A download that the block refuses is deleted.

    Args:
        model_dir: where PyTorch and MMEngine keep their own downloads, if that is not their default.
    """
    name = Path(Path(urlparse(url).path).name)
    folder = cache_dir("downloads") / xxhash.xxh3_128_hexdigest(url.encode())
    placed = folder.with_name(f"{folder.name}{name.suffix or '.pth'}")
    stock = Path(model_dir or Path(torch.hub.get_dir(), "checkpoints"), name)
    path = placed if placed.is_file() else _fetch(url, folder, stock, placed, progress)
    try:
        yield path, url if path.parent == folder else str(path)
    except GBDError:
        if path.parent == folder:
            _delete(path)
        raise


def _fetch(url: str, folder: Path, stock: Path, placed: Path, progress: bool) -> Path:
    copies = list(folder.glob("[!.]*"))
    copy = next((path for path in copies if path.stem.endswith(sha256(path))), None)
    # Model zoos end a name with the start of the file's SHA-256. A file that matches it is right, wherever it is from.
    if stated := re.search(r"-([0-9a-f]{8,})$", stock.stem):
        for path in (copy, stock):
            if path and path.is_file() and sha256(path).startswith(stated[1]):
                return path
    try:
        request = Request(url, headers={"User-Agent": "mmdet-gbd"})
        with urlopen(request, timeout=_TIMEOUT_WITH_A_COPY if copy else _TIMEOUT) as response:
            version = _version(response)
            if copy and version != _UNSTATED and copy.name.startswith(version):
                return copy
            fresh = _save(response, folder / f"{version}{stock.suffix}", progress)
    except (OSError, HTTPException, ValueError) as error:
        if copy is None:
            raise GBDError(
                f"{url}: the download failed ({error}). Fetch it elsewhere and save it as {placed}"
            ) from error
        print(f"{url}: not available ({error}), so its earlier download is used.", file=sys.stderr)
        return copy
    for path in set(copies) - {fresh}:
        _delete(path)
    return fresh


def _delete(path: Path) -> None:
    with contextlib.suppress(OSError):  # Another process may have it open, or have deleted it.
        path.unlink()


def _version(response: HTTPResponse) -> str:
    tag, date, length = map(response.headers.get, ("ETag", "Last-Modified", "Content-Length"))
    return xxhash.xxh3_64_hexdigest(f"{tag} {date} {length}".encode()) if tag or date else _UNSTATED


def _save(response: HTTPResponse, path: Path, progress: bool) -> Path:
    """Store the body as `path` with its SHA-256 added to the name. The network's errors pass as they are."""
    with scratch_file(path) as scratch:
        with tqdm(total=response.length, unit="B", unit_scale=True, disable=not progress) as bar:
            while block := response.read(2**20):
                with writing(path), scratch.open("ab") as file:
                    bar.update(file.write(block))
        if response.length or not scratch.exists():  # What is left of the stated length
            raise IncompleteRead(b"", response.length)
        with writing(path):
            return scratch.replace(path.with_stem(f"{path.stem}-{sha256(scratch)}"))
