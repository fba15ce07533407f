import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as rle

from mmdet_gbd.inference.run_lengths import run_lengths
from mmdet_gbd.tiling import PatchMasks


@given(arrays(bool, (4, 3)), st.integers(0, 2), st.integers(0, 1), st.integers(4, 5))
@example(np.ones((4, 3), bool), 0, 0, 4)
@example(np.ones((4, 3), bool), 2, 0, 4)
@example(np.zeros((4, 3), bool), 1, 1, 5)
def test_a_patch_gives_the_text_of_its_whole_mask(patch, x, y, height):
    masks = PatchMasks([patch], np.array([[x, y, x + 3, y + 4]], float), height, 5)
    encoded = run_lengths(masks, 0)
    assert encoded == run_lengths(np.asarray(masks), 0)
    np.testing.assert_array_equal(rle.decode(encoded), masks[0])
