import pytest
import torch
from mmdet.models.task_modules import MaxIoUAssigner
from mmdet.registry import TASK_UTILS
from mmengine.structures import InstanceData

from mmdet_gbd.apis.config import load_config
from mmdet_gbd.models import assigners


def boxes(count, device):
    """On a coarse grid, so that many overlaps tie."""
    corner = torch.randint(40, (count, 2))
    return torch.cat([corner, corner + torch.randint(1, 5, (count, 2))], dim=1).float().to(device)


@pytest.mark.parametrize(
    "options",
    [{}, {"min_pos_iou": 0}, {"gt_max_assign_all": False}, {"match_low_quality": False}, {"ignore_iof_thr": 0.3}],
    ids=str,
)
def test_slices_give_mmdetections_result(monkeypatch, device, options):
    monkeypatch.setattr(assigners, "_PAIRS", 20_000)
    options = {"pos_iou_thr": 0.7, "neg_iou_thr": 0.3, "min_pos_iou": 0.3} | options
    objects = InstanceData(bboxes=boxes(300, device), labels=torch.randint(5, (300,), device=device))
    given = InstanceData(priors=boxes(1000, device)), objects, InstanceData(bboxes=boxes(20, device))
    sliced, sizes = assigners.SlicedMaxIoUAssigner(**options), []
    overlaps = sliced.iou_calculator
    sliced.iou_calculator = lambda a, b, **mode: sizes.append(len(a) * len(b)) or overlaps(a, b, **mode)
    ours, theirs = sliced.assign(*given), MaxIoUAssigner(**options).assign(*given)
    assert max(sizes) <= 21_000 and (theirs.gt_inds > 0).any()
    for field in ("num_gts", "gt_inds", "max_overlaps", "labels"):
        torch.testing.assert_close(getattr(ours, field), getattr(theirs, field), rtol=0, atol=0)


def test_every_stage_gets_it():
    model = load_config("cascade_rcnn_gbd_r50_fpn_coco").model
    assigners.slice_assigners(model)
    stages = [model.train_cfg.rpn, *model.train_cfg.rcnn]
    assert [type(TASK_UTILS.build(stage.assigner)) for stage in stages] == [assigners.SlicedMaxIoUAssigner] * 4
