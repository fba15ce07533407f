# The same 120,000 steps are two epochs of COCO.
_base_ = "sgd_14e.py"

train_cfg = dict(max_epochs=2, val_interval=1)
param_scheduler = [_base_.param_scheduler[0], dict(type="MultiStepLR", milestones=[1], gamma=0.1)]
