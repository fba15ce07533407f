"""MMDetection's `inference_detector` on a model that was given its config as `init_detector` gives it."""

import cv2
import numpy as np
import pytest
from mmdet.apis import inference_detector
from mmdet.models import FastRCNN
from mmengine.config import Config
from mmengine.model import BaseModel

from mmdet_gbd.proposals import selective_search


class Echo(FastRCNN):
    """Gives back what the pipeline made."""

    def __init__(self, cfg):
        BaseModel.__init__(self)
        self.cfg = cfg

    def test_step(self, data):
        return data["data_samples"]


def config(*steps, **entries):
    resize = dict(type="Resize", scale_factor=2.0)
    pipeline = [dict(type="LoadImageFromFile"), resize, *steps, dict(type="PackDetInputs")]
    return Config(dict(test_dataloader=dict(dataset=dict(type="CocoDataset", pipeline=pipeline)), **entries))


@pytest.fixture
def inputs(images):
    path = images[0]["img_path"]
    return [cv2.imread(path), path, cv2.imread(path)]


def test_the_proposals_entry_is_heeded_also_after_a_change(inputs):
    model = Echo(config(dict(type="AddProposals"), proposals=dict(count=1)))
    for count in (1, 2):
        model.cfg.proposals.count = count
        expected = 2 * selective_search(inputs[0], max_proposals=count)
        assert len(expected) == count
        for given in inputs:
            np.testing.assert_array_equal(inference_detector(model, given).proposals.bboxes, expected)


def test_our_configs_without_proposals_take_a_file_after_an_array(inputs):
    model = Echo(config(custom_imports=dict(imports=["mmdet_gbd.all"])))
    assert [inference_detector(model, given).img_shape for given in inputs] == [(128, 192)] * 3
