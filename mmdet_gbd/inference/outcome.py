"""The counts and errors of a run of `detect`."""

import json
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

_KINDS_LISTED = 8


@dataclass
class Outcome:
    """What a run did.

    Attributes:
        path: its `predictions.json`.
        done: the number of whole files.
        errors: a message for each file that failed.
        found: the number of detections of each class.
        passed_over: the number of other files in the folders, by kind.
    """

    path: Path
    done: int = 0
    errors: list[str] = field(default_factory=list)
    found: Counter[str] = field(default_factory=Counter)
    passed_over: Counter[str] = field(default_factory=Counter)

    def report(self, message: str) -> None:
        self.errors.append(message)
        tqdm.write(f"error: {message}", sys.stderr)

    @property
    def predictions(self) -> list[dict[str, Any]]:
        """The run's entries, read from `path`."""
        return json.loads(self.path.read_bytes()) if self.found else []

    def tally(self) -> str:
        """How many of each class were found, such as `car: 7, person: 1`."""
        return _counts_text(self.found)

    def __str__(self) -> str:
        text = f"Files done: {self.done:,}. Failed: {len(self.errors):,}."
        if self.passed_over:
            text += f" Passed over: {self.passed_over.total():,} ({_counts_text(self.passed_over, _KINDS_LISTED)})."
        return f"{text} Detections: {self.found.total():,}, in {self.path}" if self.done or self.found else text


def _counts_text(counts: Counter[str], most: int | None = None) -> str:
    parts = [f"{name}: {count:,}" for name, count in counts.most_common(most)]
    return ", ".join(parts + ["..."] * (len(parts) < len(counts)))
