# The same 120,000 steps, counted as steps, for data that is too large for a whole epoch.
_base_ = "sgd_87e.py"

train_cfg = dict(_delete_=True, type="IterBasedTrainLoop", max_iters=120_000, val_interval=60_000)
param_scheduler = [_base_.warmup, dict(type="MultiStepLR", by_epoch=False, milestones=[60_000], gamma=0.1)]
