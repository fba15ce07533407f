import torch
import torchvision
from torch.overrides import TorchFunctionMode

from mmdet_gbd.ops.geometry import bin_cells, context_rois
from mmdet_gbd.ops.runtime import Replacing


def test_boxes_are_scaled_about_their_centre_and_not_clipped(device):
    boxes = context_rois(torch.tensor([[3.0, 10, 20, 110, 60]], device=device), (-0.2, 0.0, 1.7))
    expected = [[[3, 20, 24, 100, 56], [3, 10, 20, 110, 60], [3, -75, -14, 195, 94]]]
    torch.testing.assert_close(boxes.cpu(), torch.tensor(expected, dtype=torch.float32))


def test_half_precision_boxes_are_widened_first():
    boxes = context_rois(torch.tensor([[0, 1024, 1024, 2048, 2048]], dtype=torch.bfloat16), (0.2,))
    torch.testing.assert_close(boxes, torch.tensor([[[0, 921.6, 921.6, 2150.4, 2150.4]]]))


def test_no_boxes():
    assert context_rois(torch.empty(0, 5), (0.2, 0.8)).shape == (0, 2, 5)


class WithoutFloat64(TorchFunctionMode):
    """As on Apple's GPUs."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        assert getattr(result, "dtype", None) != torch.float64, function
        return result


def test_ends_round_as_in_c_without_float64():
    halves = torch.tensor([0.5, 1.5, 2.5, 1023.5, 2**23 - 0.5, 2**23 + 1])
    ends = torch.cat([halves, halves.nextafter(torch.zeros(1)), halves.nextafter(2 * halves)])
    rounded = (ends.double() + 0.5).floor().long()
    with WithoutFloat64():
        first, _ = bin_cells(torch.stack([ends, ends], dim=1), 1, 2**24)
    assert torch.equal(first[:, 0], rounded)


def test_bins_are_torchvisions_where_dividing_by_a_number_multiplies_by_its_reciprocal(device):
    """As CUDA does. The map holds each cell's index and its negative, so a bin's maxima are its last and first cell."""
    ends = torch.stack([torch.zeros(200), torch.arange(200.0)], dim=1)
    maps = torch.stack([-torch.arange(300.0), torch.arange(300.0)])[None, :, None]
    rois = torch.stack([torch.zeros(200)] * 3 + [ends[:, 1], torch.zeros(200)], dim=1)
    expected = torchvision.ops.roi_pool(maps, rois, (1, 14))[:, :, 0].abs().long()

    def divide(left, right):
        return left / right if torch.is_tensor(right) else left * (1 / left.new_tensor(right))

    with Replacing({torch.Tensor.div: divide}):
        first, count = bin_cells(ends.to(device), 14, 300)
    assert torch.equal(torch.stack([first, first + count - 1], dim=1).cpu(), expected)
