# The same 120,000 steps are 12 epochs of COCO.
_base_ = "sgd_87e.py"

train_cfg = dict(max_epochs=12, val_interval=6)
param_scheduler = [_base_.warmup, dict(type="MultiStepLR", milestones=[6], gamma=0.1)]
