"""What the check found, as a table and as JSON."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from terminaltables import AsciiTable


def abridged(names: Sequence[str]) -> str:
    """Names for a message."""
    return f"({', '.join(names[:20])}{f' and {len(names) - 20} more' if len(names) > 20 else ''})"


@dataclass
class SplitReport:
    """The images and boxes that a split uses. Ignored boxes (crowds, difficult objects) are not among `boxes`."""

    images: int = 0
    boxes: int = 0
    ignored: int = 0
    class_images: Counter[str] = field(default_factory=Counter)
    class_boxes: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)


@dataclass
class Report:
    """The classes in the order of their labels, each split's counts, and remarks on what is odd but can be right."""

    classes: tuple[str, ...]
    splits: dict[str, SplitReport]
    notes: list[str]

    def as_json(self) -> dict:
        """The same, in the types that `json.dumps` takes."""
        splits = {name: vars(split) for name, split in self.splits.items()}
        return {"classes": list(self.classes), "splits": splits, "notes": self.notes}

    def table(self) -> str:
        """One row a class, then what is left out and why."""
        rows: list[list] = [["class"] + [f"{name} {unit}" for name in self.splits for unit in ("images", "boxes")]]
        splits = self.splits.values()
        for name in self.classes:
            rows.append([name] + [n for split in splits for n in (split.class_images[name], split.class_boxes[name])])
        rows.append(["all"] + [n for split in splits for n in (split.images, split.boxes)])
        table = AsciiTable(rows)
        table.inner_footing_row_border = True
        table.justify_columns = dict.fromkeys(range(1, len(rows[0])), "right")
        lines = [table.table]
        for name, split in self.splits.items():
            lines += [f"{name}: dropped {reason}: {count}" for reason, count in split.dropped.items()]
            if split.ignored:
                lines.append(f"{name}: ignored boxes (crowd, difficult or under bbox_min_size): {split.ignored}")
        return "\n".join(lines + [f"note: {note}" for note in self.notes])
