"""Pairing a loop's detections with the labels that its metric scores them against."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from mmdet.evaluation import CocoMetric
from mmdet.structures import DetDataSample
from mmdet.structures.mask import encode_mask_results
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_gbd.datasets.masks import as_run_lengths, filled_box, is_outline
from mmdet_gbd.evaluation.coco import RUN_LENGTHS, GBDCocoMetric
from mmdet_gbd.evaluation.matching import Rules, Scene

Key = tuple[Any, str | None]  # A picture's `img_id` and `img_path`. A pipeline may pack only one of them.
Found = tuple[np.ndarray, ...]  # Boxes, scores and labels; and run lengths, if the model gives masks


def detections_in(outputs: Iterable[Any] | None) -> dict[Key, Found]:
    """What a step's outputs have found. A model that is no detector has nothing."""
    detections = {}
    for sample in outputs or ():
        found = sample.get("pred_instances") if isinstance(sample, DetDataSample) else None
        if found is not None and all(name in found for name in ("bboxes", "scores", "labels")):
            boxes, scores = (values.detach().float().cpu().numpy() for values in (found.bboxes, found.scores))
            rows = np.isfinite(boxes).all(1) & np.isfinite(scores)
            columns = boxes, scores, found.labels.long().cpu().numpy(), *_masks_in(found)
            detections[sample.get("img_id"), sample.get("img_path")] = tuple(values[rows] for values in columns)
    return detections


def _masks_in(found: InstanceData) -> list[np.ndarray]:
    """A column of run lengths, or none."""
    if isinstance(found.get("masks"), Tensor):
        return [np.array(encode_mask_results(found.masks.cpu().numpy()), object)]
    return [np.array(found.get(RUN_LENGTHS), object)] if RUN_LENGTHS in found else []


def rules_of(metrics: Sequence[Any]) -> Rules:
    coco = _coco_metric(metrics)
    return Rules(crowds=coco is not None, most=None if coco is None or getattr(coco, "every_detection", False) else 100)


def scenes_of(detections: Mapping[Key, Found], dataset: Any, metrics: Sequence[Any]) -> list[Scene]:
    """In the order of their paths, whatever the number of processes. Empty if the metrics score only proposals."""
    coco = _coco_metric(metrics)
    proposals_only = coco is None and any(isinstance(metric, CocoMetric) for metric in metrics)
    if not detections or proposals_only or not hasattr(dataset, "get_data_info"):
        return []
    pairs = []
    for info in map(dataset.get_data_info, range(len(dataset))):
        number, path = info.get("img_id"), info.get("img_path")
        if key := next((one for one in ((number, path), (number, None), (None, path)) if one in detections), None):
            pairs.append((info, detections[key]))
    pairs.sort(key=lambda pair: str(pair[0].get("img_path")))
    if isinstance(coco, GBDCocoMetric) and coco.ann_file and not coco.format_only:
        labelled = coco.instances_in_file([info for info, _ in pairs])
    else:
        labelled = [info.get("instances", []) for info, _ in pairs]
    classes = len(dataset.metainfo.get("classes") or ())
    with_masks = coco is not None and "segm" in coco.metrics
    return [
        _scene(found if with_masks else found[:3], instances, info, classes, by_coco=coco is not None)
        for (info, found), instances in zip(pairs, labelled, strict=True)
    ]


def _coco_metric(metrics: Sequence[Any]) -> CocoMetric | None:
    return next((one for one in metrics if isinstance(one, CocoMetric) and {"bbox", "segm"} & {*one.metrics}), None)


def _scene(found: Found, instances: Sequence[dict], info: dict, classes: int, by_coco: bool) -> Scene:
    instances = [one for one in instances if "bbox" in one and 0 <= one.get("bbox_label", -1) < classes]
    boxes, scores, labels, *masks = (values[(found[2] >= 0) & (found[2] < classes)] for values in found)
    scene = Scene(
        boxes,
        scores,
        labels,
        objects=np.array([one["bbox"] for one in instances], float).reshape(-1, 4),
        object_labels=np.array([one["bbox_label"] for one in instances], int),
        ignored=np.array([one.get("ignore_flag") and not (by_coco and one.get("scored")) for one in instances], bool),
        areas=np.array([one["area"] for one in instances]) if all("area" in one for one in instances) else None,
        path=str(info.get("img_path")),
    )
    if not masks or "height" not in info:
        return scene
    outlined = np.array([is_outline(one.get("mask")) for one in instances], bool)
    shapes = [one["mask"] if has else filled_box(one["bbox"]) for one, has in zip(instances, outlined, strict=True)]
    labelled = [as_run_lengths(shape, info["height"], info["width"]) for shape in shapes]
    return scene._replace(masks=list(masks[0]), object_masks=labelled, outlined=outlined)
