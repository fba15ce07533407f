"""What our datasets share: from the records of an annotation file to MMDetection's data list."""

import difflib
import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mmdet.datasets import BaseDetDataset, XMLDataset
from mmengine.logging import print_log

from mmdet_gbd.datasets.copies import Shot, hold_out
from mmdet_gbd.datasets.images import MAX_BOXES
from mmdet_gbd.datasets.inventory import inspect_pictures
from mmdet_gbd.datasets.loading import with_our_decoder
from mmdet_gbd.datasets.proposal_file import load_proposal_file
from mmdet_gbd.datasets.records import NOT_OBJECTS, ImageRecord, clean_name, forget_parsed, why_unusable, without_gc
from mmdet_gbd.errors import GBDError


def class_names(metainfo: Mapping) -> tuple[str, ...]:
    """The classes in a dataset's metainfo. `("cat")`, with its comma forgotten, is one class."""
    classes = metainfo.get("classes") or ()
    return (classes,) if isinstance(classes, str) else tuple(map(str, classes))


class RecordDataset(BaseDetDataset):
    """A dataset whose labels follow the config's order and are matched by name. Subclasses supply `read_records`.

    Pictures are decoded by `read_image`, and those that it refuses are left out unless they are the majority.

    Args:
        held_out: True takes about a fifth of the images, with their copies, and False the rest. None takes all.
        drop_other_classes: leave out objects of classes that the config lacks, instead of stopping.
        use_ignored: take difficult objects and crowds as ordinary objects. It is meant for a train split.
        exclude: pictures to leave out, by their paths under `data_root`.

    Attributes:
        dropped: how many objects were left out, by reason.
        left_out: the same for pictures.
        faults: a message for each picture that was left out because it cannot be read.
    """

    def __init__(
        self,
        *,
        held_out: bool | None = None,
        drop_other_classes: bool = False,
        use_ignored: bool = False,
        exclude: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        self.held_out = held_out
        self.drop_other_classes = drop_other_classes
        self.use_ignored = use_ignored
        self.exclude = exclude
        self.dropped: Counter[str] = Counter()
        self.left_out: Counter[str] = Counter()
        self.faults: list[str] = []
        super().__init__(**kwargs)
        self.pipeline.transforms = [with_our_decoder(step) for step in self.pipeline.transforms]

    def read_records(self) -> Iterable[ImageRecord]:
        """Every image's record, with `file` as a path that can be opened."""
        raise NotImplementedError

    def with_size(self, record: ImageRecord, width: int, height: int) -> ImageRecord:
        """A record, completed by the size of its decoded picture."""
        return record if record.width and record.height else record._replace(width=width, height=height)

    @classmethod
    def _load_metainfo(cls, metainfo: Mapping | None = None) -> dict:
        loaded = super()._load_metainfo(metainfo)
        loaded["classes"] = class_names(loaded)
        if isinstance(loaded.get("palette"), list) and len(loaded["palette"]) < len(loaded["classes"]):
            del loaded["palette"]  # The visualiser refuses a short palette, and makes its own if there is none.
        return loaded

    @without_gc()
    def full_init(self) -> None:
        if not self._fully_initialized:
            super().full_init()
            forget_parsed()
            if self.faults:
                message = f"Pictures left out: {len(self.faults)}. The first is {self.faults[0]}"
                print_log(message, logger="current", level=logging.WARNING)

    def load_data_list(self) -> list[dict]:
        self._number_classes()
        return [self._data_info(record) for record in self._choose_records()]

    def load_proposals(self) -> None:
        load_proposal_file(self)

    def check_labels(self) -> None:
        """Raise what loading would at an unknown class, and fill `dropped`, without opening a picture."""
        self._number_classes()
        for record in self.read_records():
            self._instances(record)

    def _number_classes(self) -> None:
        classes = self._metainfo["classes"]
        self.cat2label = {clean_name(name): label for label, name in enumerate(classes)}
        if len(self.cat2label) < len(classes):
            raise GBDError(
                f"The config's classes name {Counter(map(clean_name, classes)).most_common(1)[0][0]!r} twice."
            )
        self.dropped.clear()

    def filter_data(self) -> list[dict]:
        kept = XMLDataset.filter_data(self)  # This method of `XMLDataset` suits any format.
        if not kept or (self.dropped and not any(info["instances"] for info in kept)):
            reasons = "".join(f" Dropped {reason}: {count}." for reason, count in self.dropped.items())
            raise GBDError(f"{self._origin}: no usable image among the {len(self.data_list)} listed.{reasons}")
        return kept

    def _choose_records(self) -> list[ImageRecord]:
        """Those that can be decoded and are on this dataset's side of the split, with their sizes."""
        records = list(self.read_records())
        facts, faults = inspect_pictures(record.file for record in records)
        if len(faults) > len(facts):
            raise GBDError(
                f"{next(iter(faults.values()))} Of the {len(faults) + len(facts)} pictures of {self._origin}, "
                f"{len(faults)} cannot be used."
            )
        records = [self.with_size(one, *facts[one.file][:2]) if one.file in facts else one for one in records]
        if self.held_out is not None:
            shots = [
                Shot(one.file, facts[one.file], [box.corners for box in one.boxes if box.corners])
                for one in records
                if one.file in facts
            ]
            sides = hold_out([one.file for one in records], shots)
            if records and not any(sides):
                raise GBDError(f"{self._origin}: too few different pictures to hold any out. At least two are needed.")
            records = [one for one, held in zip(records, sides, strict=True) if held == self.held_out]
        self.faults = [faults[one.file] for one in records if one.file in faults]
        records = [one for one in records if one.file in facts]
        excluded = {os.path.abspath(os.path.join(self.data_root or "", name)) for name in self.exclude}
        kept = [one for one in records if not excluded or os.path.abspath(one.file) not in excluded]
        self.left_out = +Counter(
            {"unreadable pictures": len(self.faults), "excluded pictures": len(records) - len(kept)}
        )
        return kept

    @property
    def _origin(self) -> str:
        return self.ann_file or self.data_root

    def _data_info(self, record: ImageRecord) -> dict:
        if len(record.boxes) > MAX_BOXES:
            raise GBDError(
                f"{record.source}: {record.file} has {len(record.boxes):,} boxes, over the limit of {MAX_BOXES:,}. "
                "Cut it into tiles."
            )
        info = {
            "img_id": record.id,
            "img_path": record.file,
            "ann_path": record.source,
            "width": record.width,
            "height": record.height,
            "instances": self._instances(record),
        }
        if self.return_classes:
            info.update(text=self._metainfo["classes"], caption_prompt=self.caption_prompt, custom_entities=True)
        return info

    def _instances(self, record: ImageRecord) -> list[dict]:
        min_side = 0 if self.test_mode else (self.filter_cfg or {}).get("bbox_min_size") or 0
        instances = []
        for box in record.boxes:
            label = self.cat2label.get(box.name)
            reason = why_unusable(box, record.width, record.height)
            if label is None and box.corners:
                if not self.drop_other_classes and box.name not in NOT_OBJECTS:
                    raise self._unknown_class(box.name, record)
                reason = "background and ignore regions" if box.name in NOT_OBJECTS else "boxes of other classes"
            x1, y1, x2, y2 = box.corners or (0, 0, 0, 0)
            side = min(x2 - x1, y2 - y1)
            if reason or side < 1 - 1e-6:  # The margin is for the rounding in (x + 1) - x.
                self.dropped[reason or "boxes thinner than a pixel"] += 1
                continue
            instance = {
                "bbox": [x1, y1, x2, y2],
                "bbox_label": label,
                "ignore_flag": int((box.ignore and not self.use_ignored) or side < min_side),
            }
            if box.scored:
                instance["scored"] = True
            instances.append(instance | {"mask": box.mask} if box.mask else instance)
        return instances

    def _unknown_class(self, name: str, record: ImageRecord) -> GBDError:
        known = {known.casefold(): known for known in self.cat2label}
        close = difflib.get_close_matches(name.casefold(), known, n=1, cutoff=0.8)
        hint = f" Is it {known[close[0]]!r}?" if close else ""
        return GBDError(
            f"{record.source}: the class {name!r} is not among the config's {len(self.cat2label)} classes.{hint} "
            "Correct it, add it to `metainfo.classes`, or pass --data to take the classes from the files. "
            f"To leave it out, use type={type(self).__name__!r} with drop_other_classes=True."
        )
