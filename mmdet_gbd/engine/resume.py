"""Finding the checkpoint that an interrupted run goes on from."""

import re
import zipfile
from pathlib import Path


def _step(path: Path) -> int:
    return int((re.findall(r"\d+", path.stem) or [0])[-1])


def last_whole_checkpoint(work_dir: str | Path) -> Path | None:
    """The latest checkpoint of the latest run in `work_dir` that was written to its end.

    MMEngine's `last_checkpoint` note is only a hint: it is written after the checkpoint, so a killed run can leave it
    empty or one behind, and its absolute path is wrong once the folder has moved.
    """
    work_dir = Path(work_dir)
    note = work_dir / "last_checkpoint"
    noted = Path(note.read_text().strip() if note.is_file() else "")
    hint = next((path for path in (work_dir / noted.name, noted) if path.is_file()), None)
    folder = hint.parent if hint else work_dir
    found = {*folder.glob("epoch_*.pth"), *folder.glob("iter_*.pth")}
    if hint:
        # A later step in an older file belongs to an earlier run in the same folder.
        found = {hint} | {p for p in found if _step(p) < _step(hint) or p.stat().st_mtime > hint.stat().st_mtime}
    # A zip file's index is its last part.
    return max(filter(zipfile.is_zipfile, found), key=_step, default=None)
