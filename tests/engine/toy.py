"""A model of one weight, which counts its steps, and its config in the current folder."""

from pathlib import Path

import pytest
import torch
from mmdet.registry import METRICS, MODELS
from mmengine.evaluator import BaseMetric
from mmengine.model import BaseModel

from mmdet_gbd import GBDError
from mmdet_gbd.checkpoints.reading import read_checkpoint
from mmdet_gbd.datasets.demo import write_demo_data

WORK = Path("work_dirs/toy")
CONFIG = """
default_scope = 'mmdet'
model = dict(type='StepCounter', stride=1.0)
train_dataloader = dict(batch_size=4, sampler=dict(type='DefaultSampler'), dataset=dict(
    type='GBDCocoDataset', data_root='data', ann_file='train.json', data_prefix=dict(img='train'),
    metainfo=dict(classes=('rabbit ears', 'costume ears'))))
train_cfg = dict(by_epoch=True, max_epochs=2)
optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.1))
default_hooks = dict(checkpoint=dict(type='CheckpointHook', interval=1))
visualizer = dict(type='Visualizer', name='visualizer', vis_backends=[dict(type='LocalVisBackend')])
test_dataloader, test_cfg, test_evaluator = train_dataloader, dict(), dict(type='Steps')
"""
VALIDATED = "val_dataloader, val_cfg, val_evaluator = test_dataloader, dict(), test_evaluator\n"


@MODELS.register_module(force=True)
class StepCounter(BaseModel):
    def __init__(self, stride):
        super().__init__()
        self.stride, self.steps = stride, torch.nn.Parameter(torch.zeros(10_000))

    def forward(self):
        raise NotImplementedError

    def train_step(self, data, optim_wrapper):
        if not self.stride:
            raise GBDError("out of memory")
        self.steps.data += self.stride
        return {"loss": torch.ones(())}

    def test_step(self, data):
        return [{"steps": self.steps[0].item()}]

    val_step = test_step


@METRICS.register_module(force=True)
class Steps(BaseMetric):
    default_prefix = "toy"

    def process(self, data_batch, data_samples):
        self.results += data_samples

    def compute_metrics(self, results):
        return results[0]


@pytest.fixture(autouse=True)
def toy_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_demo_data(Path("data"), train=4, val=1)
    Path("toy.py").write_text(CONFIG)


@pytest.fixture
def run(cli):
    """Gives all that `train` printed. Words with `=` are overrides."""

    def call(*words, config="toy.py", status=0):
        options = [word for word in map(str, words) if "=" in word]
        flags = [word for word in map(str, words) if "=" not in word]
        result, out, err = cli("train", config, *flags, *(["--cfg-options", *options] if options else []))
        assert result == status, err
        return out + err

    return call


def steps(folder):
    return {path.name: read_checkpoint(path)["state_dict"]["steps"][0].item() for path in Path(folder).glob("*.pth")}
