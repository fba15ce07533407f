"""Cache files that end in a checksum, so that a damaged one counts as absent."""

from pathlib import Path

import xxhash

from mmdet_gbd.files import atomic_write

CHECKSUM_BYTES = 8


def write_checked(path: Path, content: bytes) -> None:
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        file.writelines([content, xxhash.xxh3_64_digest(content)])


def read_checked(path: Path) -> bytes | None:
    """What `write_checked` was given, or None if the file is missing, unreadable or changed."""
    try:
        with path.open("rb") as file:
            content = file.read(max(0, path.stat().st_size - CHECKSUM_BYTES))
            return content if file.read() == xxhash.xxh3_64_digest(content) else None
    except OSError:
        return None
