"""COCO's metric, on files as people save them."""

import copy
import io
import logging
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from mmdet.datasets.api_wrappers import COCO
from mmdet.evaluation import CocoMetric, bbox_overlaps
from mmdet.evaluation.functional.recall import _recalls
from mmdet.registry import METRICS
from mmengine.logging import print_log
from pycocotools import mask as rle

from mmdet_gbd.datasets.base import class_names
from mmdet_gbd.datasets.coco import CocoFile, id_key, read_coco
from mmdet_gbd.datasets.masks import filled_box, is_outline
from mmdet_gbd.datasets.records import Box, ImageRecord, clean_name, why_unusable
from mmdet_gbd.errors import GBDError
from mmdet_gbd.evaluation.crowds import deal

RUN_LENGTHS = "run_lengths"  # Detections may have their masks encoded under this key, in place of `masks`.


@METRICS.register_module()
class GBDCocoMetric(CocoMetric):
    """Takes `CocoMetric`'s arguments. Matches classes by name, and scores the images that were run and no others.

    pycocotools miscounts an annotation whose id is 0, and breaks ties in the order of the ids. So it gets everything
    numbered afresh, while the files written under `outfile_prefix` keep the annotation file's own ids.

    Args:
        every_detection: score all of a picture's detections, where COCO's rule takes the best 100 of each class. The
            `proposal` metrics, which are about such budgets, switch it off.
        partial_masks: in scoring masks, treat an object that has only a box as a crowd, which counts neither way.
            Where no object has a mask, masks are not scored.
    """

    def __init__(
        self,
        ann_file: str | None = None,
        *args: Any,
        every_detection: bool = False,
        partial_masks: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(None, *args, **kwargs)
        self.ann_file, self.partial_masks = ann_file, partial_masks
        self.every_detection = every_detection and set(self.metrics) <= {"bbox", "segm"}
        if ann_file:
            self._coco_api = COCO()  # Tells `process` that the samples need not carry the ground truth.

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            found = sample["pred_instances"]
            masks = {"masks": found[RUN_LENGTHS]} if RUN_LENGTHS in found else {}
            super().process(data_batch, [sample | {"pred_instances": found | masks}])

    def compute_metrics(self, results: list) -> dict[str, float]:
        classes = [clean_name(name) for name in class_names(self.dataset_meta)]
        file = read_coco(self.ann_file) if self.ann_file else _as_file([sample for sample, _ in results], classes)
        if self.outfile_prefix:
            scorer = copy.copy(self)
            scorer.cat_ids = [file.classes.get(name, -1) for name in classes]
            scorer.results2json([prediction for _, prediction in results], self.outfile_prefix)
        if self.format_only:
            return {}

        listed = {id_key(record.id): record for record in file.records}
        pairs = []
        for sample, prediction in results:
            if (record := listed.get(id_key(sample["img_id"]))) is None:
                raise GBDError(
                    f"{self.ann_file}: no image has the id {sample['img_id']!r}. "
                    "The evaluator's ann_file must be the same as the dataset's."
                )
            pairs.append((record._replace(width=sample["width"], height=sample["height"]), prediction))
        pairs.sort(key=lambda pair: pair[0].file)
        return {key: value for metric in self.metrics for key, value in self._score(metric, pairs, classes).items()}

    def _score(self, metric: str, pairs: list[tuple[ImageRecord, dict]], classes: Sequence[str]) -> dict[str, float]:
        scorer = copy.copy(self)  # CocoMetric keeps what it works out, which must not outlive this evaluation.
        scorer.metrics = [metric]
        if metric == "segm" and self.partial_masks:
            if not any(is_outline(box.mask) for record, _ in pairs for box in record.boxes):
                print_log("Masks are not scored, since these pictures have only boxes.", "current", logging.WARNING)
                return {}
            pairs = [(record._replace(boxes=list(map(_crowd_if_bare, record.boxes))), one) for record, one in pairs]
        if self.every_detection:
            # Masks can overlap more than their boxes do.
            min_iou = float(np.min(self.iou_thrs)) / (4 if metric == "segm" else 1)
            pairs = [part for pair in pairs for part in deal(*pair, min_iou)]

        scorer._coco_api = self._ground_truth([record for record, _ in pairs], classes, needs_masks=metric == "segm")
        scorer.cat_ids, scorer.img_ids, scorer.outfile_prefix = list(range(len(classes))), list(range(len(pairs))), None
        return CocoMetric.compute_metrics(scorer, [({}, one | {"img_id": i}) for i, (_, one) in enumerate(pairs)])

    def instances_in_file(self, pictures: Sequence[dict]) -> list[list[dict]]:
        """What `ann_file` has to score for each of a dataset's entries, as its `instances` with their `area`."""
        listed = {id_key(record.id): record for record in read_coco(str(self.ann_file)).records}
        records = [listed[id_key(one["img_id"])]._replace(width=one["width"], height=one["height"]) for one in pictures]
        with redirect_stdout(io.StringIO()):  # pycocotools announces its index.
            api = self._ground_truth(records, [clean_name(name) for name in class_names(self.dataset_meta)])
        instances: list[list[dict]] = [[] for _ in records]
        for one in api.dataset["annotations"]:
            x, y, width, height = one["bbox"]
            fields = {"bbox_label": one["category_id"], "ignore_flag": one["iscrowd"], "area": one["area"]}
            fields["mask"] = one["segmentation"]
            instances[one["image_id"]].append({"bbox": [x, y, x + width, y + height], **fields})
        return instances

    def fast_eval_recall(
        self, results: list[dict], proposal_nums: Sequence[int], iou_thrs: Sequence[float], logger: Any = None
    ) -> np.ndarray:
        """Average recall at each budget. MMDetection's own stacks ragged arrays, which NumPy no longer allows."""
        overlaps = np.empty(len(results), object)
        for index, result in enumerate(results):
            boxes = np.reshape([one["bbox"] for one in self._coco_api.imgToAnns[index] if not one["iscrowd"]], (-1, 4))
            boxes[:, 2:] += boxes[:, :2]
            overlaps[index] = bbox_overlaps(boxes, result["bboxes"][: max(proposal_nums)])
        return _recalls(overlaps, np.array(proposal_nums), np.atleast_1d(iou_thrs)).mean(axis=1)

    def _ground_truth(self, records: Sequence[ImageRecord], classes: Sequence[str], needs_masks: bool = False) -> COCO:
        labels = {name: label for label, name in enumerate(classes)}
        annotations: list[dict] = []
        for index, record in enumerate(records):
            for box in record.boxes:
                if box.name not in labels or not box.corners or why_unusable(box, record.width, record.height):
                    continue
                if needs_masks and not box.mask:
                    raise GBDError(f"{record.source}: a {box.name!r} in {record.file} has no mask to score against.")
                x1, y1, x2, y2 = box.corners
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": index,
                        "category_id": labels[box.name],
                        "bbox": [x1, y1, x2 - x1, y2 - y1],
                        "area": box.area if box.area > 0 or box.mask else (x2 - x1) * (y2 - y1),
                        "iscrowd": int(box.ignore and not box.scored),
                        "segmentation": box.mask,
                    }
                )
        api = COCO()
        api.dataset = {
            "info": {},
            "images": [{"id": i, "width": one.width, "height": one.height} for i, one in enumerate(records)],
            "categories": [{"id": label, "name": name} for name, label in labels.items()],
            "annotations": annotations,
        }
        api.createIndex()
        for annotation in annotations:
            if annotation["area"] <= 0:  # COCO's area, which sorts objects into sizes, is the mask's.
                annotation["area"] = float(rle.area(api.annToRLE(annotation)))
        return api


def _crowd_if_bare(box: Box) -> Box:
    if is_outline(box.mask) or not box.corners:
        return box
    return box._replace(mask=filled_box(box.corners), ignore=True, scored=False)


def _as_file(samples: Sequence[dict], classes: Sequence[str]) -> CocoFile:
    """The ground truth that the samples carried, for data that has no COCO file."""
    records = []
    for sample in samples:
        boxes = [
            Box(
                classes[one["bbox_label"]],
                tuple(one["bbox"]),
                bool(one.get("ignore_flag")),
                mask=one.get("mask"),
                scored=one.get("scored", False),
            )
            for one in sample["anns"]
        ]
        records.append(ImageRecord(sample["img_id"], str(sample["img_id"]), 0, 0, boxes, "The dataset"))
    return CocoFile(records, {name: label for label, name in enumerate(classes)}, set())
