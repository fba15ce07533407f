"""What our datasets share: from the records of an annotation file to MMDetection's data list."""

import difflib
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from mmdet.datasets import BaseDetDataset, XMLDataset

from mmdet_gbd.datasets.images import MAX_BOXES, read_header, read_image
from mmdet_gbd.datasets.records import Picture, clean_name, forget_parsed, why_unusable, without_gc
from mmdet_gbd.errors import GBDError

_HELD_OUT_BELOW = 2**32 // 5


def class_names(metainfo: Mapping) -> tuple[str, ...]:
    """The classes in a dataset's metainfo. `("cat")`, with its comma forgotten, is one class."""
    classes = metainfo.get("classes") or ()
    return (classes,) if isinstance(classes, str) else tuple(map(str, classes))


class RecordDataset(BaseDetDataset):
    """A dataset whose labels follow the config's order and are matched by name. Subclasses supply `read_pictures`.

    Args:
        held_out: True takes about a fifth of the images, chosen by file name, and False the rest. None takes all.
        drop_other_classes: leave out objects of classes that the config lacks, instead of stopping.
        use_ignored: take difficult objects and crowds as ordinary objects. It is meant for a train split.

    Attributes:
        dropped: how many objects were left out, by reason.
    """

    def __init__(
        self,
        *,
        held_out: bool | None = None,
        drop_other_classes: bool = False,
        use_ignored: bool = False,
        **kwargs: Any,
    ) -> None:
        self.held_out = held_out
        self.drop_other_classes = drop_other_classes
        self.use_ignored = use_ignored
        self.dropped: Counter[str] = Counter()
        super().__init__(**kwargs)

    def read_pictures(self) -> Iterable[Picture]:
        """Every image's record, with `file` as a path that can be opened."""
        raise NotImplementedError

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

    def load_data_list(self) -> list[dict]:
        classes = self._metainfo["classes"]
        self.cat2label = {clean_name(name): label for label, name in enumerate(classes)}
        if len(self.cat2label) < len(classes):
            raise GBDError(
                f"The config's classes name {Counter(map(clean_name, classes)).most_common(1)[0][0]!r} twice."
            )
        self.dropped.clear()
        pictures = list(self.read_pictures())
        if self.held_out is not None:
            pictures = [one for one, held in zip(pictures, _hold_out(pictures), strict=True) if held == self.held_out]
        return [self._data_info(picture) for picture in pictures]

    def filter_data(self) -> list[dict]:
        kept = XMLDataset.filter_data(self)  # Nothing in it is particular to XML.
        if not kept or (self.dropped and not any(info["instances"] for info in kept)):
            reasons = "".join(f" Dropped {reason}: {count}." for reason, count in self.dropped.items())
            where = self.ann_file or self.data_root
            raise GBDError(f"{where}: no usable image among the {len(self.data_list)} listed.{reasons}")
        return kept

    def prepare_data(self, idx: int) -> Any:
        try:
            return super().prepare_data(idx)
        except Exception:
            read_image(self.get_data_info(idx)["img_path"])  # If the picture is to blame, this says so plainly.
            raise

    def _data_info(self, picture: Picture) -> dict:
        if len(picture.boxes) > MAX_BOXES:
            raise GBDError(
                f"{picture.source}: {picture.file} has {len(picture.boxes):,} boxes, over the limit of {MAX_BOXES:,}. "
                "Cut it into tiles."
            )
        if not (picture.width and picture.height):
            header = read_header(picture.file)
            picture = picture._replace(width=header.width, height=header.height)
        info = {
            "img_id": picture.id,
            "img_path": picture.file,
            "ann_path": picture.source,
            "width": picture.width,
            "height": picture.height,
            "instances": self._instances(picture),
        }
        if self.return_classes:
            info.update(text=self._metainfo["classes"], caption_prompt=self.caption_prompt, custom_entities=True)
        return info

    def _instances(self, picture: Picture) -> list[dict]:
        min_side = 0 if self.test_mode else (self.filter_cfg or {}).get("bbox_min_size") or 0
        instances = []
        for box in picture.boxes:
            label = self.cat2label.get(box.name)
            if label is None and not self.drop_other_classes:
                raise self._unknown_class(box.name, picture)
            reason = "boxes of other classes" if label is None else why_unusable(box, picture.width, picture.height)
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
            instances.append(instance | {"mask": box.mask} if box.mask else instance)
        return instances

    def _unknown_class(self, name: str, picture: Picture) -> GBDError:
        known = {known.casefold(): known for known in self.cat2label}
        close = difflib.get_close_matches(name.casefold(), known, n=1, cutoff=0.8)
        hint = f" Is it {known[close[0]]!r}?" if close else ""
        return GBDError(
            f"{picture.source}: the class {name!r} is not among the config's {len(self.cat2label)} classes.{hint} "
            "Correct it, add it to `metainfo.classes`, or pass --data to take the classes from the files. "
            f"To leave it out, use type={type(self).__name__!r} with drop_other_classes=True."
        )


def _hold_out(pictures: list[Picture]) -> list[bool]:
    """Which pictures are held out. It depends on names alone, so a picture keeps its side as the folder grows."""
    # Roboflow names the augmented copies of a picture NAME.rf.HASH; they must not end up on both sides.
    names = (clean_name(PurePath(picture.file).stem.partition(".rf.")[0]) for picture in pictures)
    draws = [zlib.crc32(name.encode(errors="replace")) for name in names]
    bound = min(max(_HELD_OUT_BELOW, min(draws, default=0) + 1), max(draws, default=0))  # Neither side is empty.
    return [draw < bound for draw in draws]
