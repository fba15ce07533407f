# The same 120,000 steps, counted as steps: ILSVRC is too large for a whole epoch. It includes the runtime settings.
_base_ = ["sgd_87e.py", "../default_runtime.py"]

train_cfg = dict(_delete_=True, type="IterBasedTrainLoop", max_iters=120_000, val_interval=60_000)
param_scheduler = [_base_.param_scheduler[0], dict(type="MultiStepLR", by_epoch=False, milestones=[60_000], gamma=0.1)]
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=5000))
log_processor = dict(by_epoch=False)
