"""`report.html` and `report.json` in a work folder."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmdet_gbd.files import atomic_write
from mmdet_gbd.outputs import EARLIER, write_output

FORMAT = 1


def report_path(work_dir: str | Path) -> Path:
    return Path(work_dir, "report.html")


def reports_in(work_dir: Path) -> list[Path]:
    """The latest report's files, and those of the reports that it has displaced."""
    return [
        path for path in work_dir.glob("report.*") if re.fullmatch(rf"report(\.{EARLIER}\d+)?\.(html|json)", path.name)
    ]


def last_training_report(work_dir: Path) -> dict[str, Any] | None:
    """A test in the same folder may have displaced it."""
    files = [path for path in reports_in(work_dir) if path.suffix == ".json" and path.is_file()]
    for path in sorted(files, key=lambda path: -path.stat().st_mtime_ns):
        with suppress(OSError, ValueError):
            report = json.loads(path.read_bytes())
            if isinstance(report, dict) and (report.get("format"), report.get("command")) == (FORMAT, "train"):
                return report
    return None


class ReportFiles:
    """Writes one run's report, any number of times. It replaces what it wrote itself, and keeps any other file."""

    def __init__(self, work_dir: str | Path) -> None:
        self.page = report_path(work_dir)
        self._written: dict[Path, bytes] = {}

    def write(self, report: Mapping[str, Any], page: str) -> None:
        for path, text in ((self.page.with_suffix(".json"), json.dumps(report, allow_nan=False)), (self.page, page)):
            ours = path.is_file() and path.read_bytes() == self._written.get(path)
            self._written[path] = text.encode(errors="replace")  # A file's name need not be valid Unicode.
            with atomic_write(path) if ours else write_output(path) as scratch:
                scratch.write_bytes(self._written[path])
