import numpy as np
import torch

from mmdet_gbd.proposals.rpn import RPNGenerator
from tests.tiny_models import photo, tiny  # noqa: F401


def test_an_rpn_detectors_weights_serve_as_a_two_stage_detectors_do(tiny):  # noqa: F811
    model = tiny("stock")
    first_stage = {key: value for key, value in model.checkpoint["state_dict"].items() if "roi_head" not in key}
    torch.save(
        {f"module.{key.replace('rpn_head', 'bbox_head')}": value for key, value in first_stage.items()}, "rpn.pth"
    )
    expected, found = (RPNGenerator(str(model.config), str(name), 5)(photo()) for name in (model.weights, "rpn.pth"))
    assert expected.shape == (5, 4)
    np.testing.assert_array_equal(found, expected)
