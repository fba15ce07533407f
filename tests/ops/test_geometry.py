import torch

from mmdet_gbd.ops.geometry import context_rois


def test_boxes_are_scaled_about_their_centre_and_not_clipped(device):
    boxes = context_rois(torch.tensor([[3.0, 10, 20, 110, 60]], device=device), (-0.2, 0.0, 1.7))
    expected = [[[3, 20, 24, 100, 56], [3, 10, 20, 110, 60], [3, -75, -14, 195, 94]]]
    torch.testing.assert_close(boxes.cpu(), torch.tensor(expected, dtype=torch.float32))


def test_half_precision_boxes_are_widened_first():
    boxes = context_rois(torch.tensor([[0, 1024, 1024, 2048, 2048]], dtype=torch.bfloat16), (0.2,))
    torch.testing.assert_close(boxes, torch.tensor([[[0, 921.6, 921.6, 2150.4, 2150.4]]]))


def test_no_boxes():
    assert context_rois(torch.empty(0, 5), (0.2, 0.8)).shape == (0, 2, 5)
