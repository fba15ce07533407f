import pytest
import torch

from mmdet_gbd.models import TokenPyramid


@pytest.mark.parametrize(("size", "coarsest"), [((30, 40), (8, 10)), ((7, 9), (2, 3)), ((1, 1), (1, 1))])
def test_each_level_is_half_of_the_last(size, coarsest, device):
    maps = [torch.randn(2, channels, *size, device=device) for channels in (6, 10)]
    levels = TokenPyramid([6, 10], 8).to(device)(maps)
    assert (len(levels), levels[0].shape, levels[2].shape) == (3, (2, 8, *size), (2, 8, *coarsest))


def test_the_tokens_scale_does_not_matter():
    neck, tokens = TokenPyramid([6], 8).eval(), torch.randn(1, 6, 9, 9)
    torch.testing.assert_close(neck([tokens * 10]), neck([tokens * 1000]), atol=1e-4, rtol=1e-4)


def test_a_fine_cell_sees_distant_tokens():
    tokens = torch.randn(1, 6, 30, 30, requires_grad=True)
    TokenPyramid([6], 8).eval()([tokens])[0][0, :, 15, 15].sum().backward()
    assert tokens.grad[0, :, 15, 4].any()
