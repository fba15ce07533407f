"""What screening costs a trained Faster R-CNN with a `GBDRoIHead`, against keeping only the top proposals.

Every proposal of the test split goes once through the screen and once through the block. Each row is then scored from
those predictions, and is what `test` gives with `screen_thr` or with the RPN's `max_per_img` set to its value.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from mmengine.evaluator import Evaluator
from mmengine.registry import init_default_scope
from mmengine.runner import Runner
from torch import Tensor
from tqdm import tqdm

from mmdet_gbd.apis.inference import Detector
from mmdet_gbd.cli._options import add_config_arguments, config_from
from mmdet_gbd.models.roi_heads.postprocessing import boxes_by_class, select_detections, weigh_by_objectness
from mmdet_gbd.models.roi_heads.screening import Prediction, predict_in_slices, refine
from mmdet_gbd.ops.runtime import keep_freed_memory

THRESHOLDS = (0, 0.1, 0.2, 0.3, 2)  # Nothing passes the last, which leaves the screen alone.
BUDGETS = (50, 75, 100)


def variants(head: Any, feats: Any, rois: Tensor) -> Iterator[tuple[str, int, Prediction]]:
    """Each row's name, how many regions it sends through the block, and its prediction for the first regions."""
    cheap = head.screen(feats, rois)
    logits, deltas = predict_in_slices(head.bbox_roi_extractor, head.bbox_head, feats, rois)
    for threshold in THRESHOLDS:
        prediction = refine(cheap, threshold, lambda chosen: (logits[chosen], deltas[chosen]))
        yield f"screen_thr={threshold}", int((prediction[0] == logits).all(dim=1).sum()), prediction
    for budget in BUDGETS:
        yield f"top {budget}", min(budget, len(rois)), (logits[:budget], deltas[:budget])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_config_arguments(parser)
    parser.add_argument("checkpoint")
    parser.add_argument("--amp", action="store_true")
    args = parser.parse_args()
    cfg = config_from(args)
    init_default_scope("mmdet")
    keep_freed_memory()
    detector = Detector(cfg, args.checkpoint, amp=args.amp)
    model, head = detector.model, detector.model.roi_head
    loader: Any = Runner.build_dataloader({**cfg.test_dataloader, "batch_size": 1})
    evaluators: dict[str, Evaluator] = {}
    regions: Counter[str] = Counter()
    for batch in tqdm(loader, mininterval=5):
        with detector.in_pytorch("the sweep").running():
            data = model.data_preprocessor(batch, False)
            (sample,), feats = data["data_samples"], model.extract_feat(data["inputs"])
            (proposals,) = model.rpn_head.predict(feats, [sample])
            rois = torch.nn.functional.pad(proposals.bboxes, (1, 0))
            for name, count, (logits, deltas) in variants(head, feats, rois):
                (scored,) = head.bbox_head.predict_by_feat(
                    [rois[: len(logits)]], [logits], [deltas], [sample.metainfo], rescale=True
                )
                weighted = weigh_by_objectness(scored.scores, proposals.scores[: len(logits)], head.test_cfg)
                sample.pred_instances = select_detections(weighted, boxes_by_class(scored), head.test_cfg).instances()
                if name not in evaluators:
                    evaluators[name] = Evaluator(cfg.test_evaluator)
                    evaluators[name].dataset_meta = loader.dataset.metainfo
                evaluators[name].process([sample])
                regions[name] += count
    scores = {name: evaluator.evaluate(len(loader)) for name, evaluator in evaluators.items()}
    for name, metrics in scores.items():
        print(f"{name:18}{regions[name] / len(loader):6.1f} regions an image through the block  {metrics}")


if __name__ == "__main__":
    main()
