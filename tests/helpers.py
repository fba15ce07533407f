from pathlib import Path

import torch

DEMO = str(Path(__file__).with_name("quick_demo.py"))


def relative_error(actual, expected):
    """The largest error, as a share of the largest value."""
    actual, expected = actual.detach().double(), expected.detach().double()
    return float((actual - expected).abs().max() / expected.abs().max())


def random_rois(count, images, height, width, device="cpu"):
    """Boxes of all sizes, many of them partly or wholly outside the image, in no order."""
    size = torch.tensor([width, height])
    corner = (torch.rand(count, 2) * 1.6 - 0.4) * size
    boxes = torch.cat([corner, corner + torch.rand(count, 2) ** 2 * size * 1.2], dim=1)
    return torch.cat([torch.randint(images, (count, 1)), boxes], dim=1).to(device)


def gradients(output, inputs):
    """Of one fixed random projection of `output`."""
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output)
    return torch.autograd.grad((output * weights).sum(), inputs)
