# The paper's training on ILSVRC, for any Fast R-CNN. Sampling, checkpoints and logs go by steps, as the schedule does.
_base_ = ["../_base_/datasets/ilsvrc.py", "../_base_/schedules/sgd_120k.py", "../_base_/default_runtime.py"]

train_dataloader = dict(sampler=dict(type="InfiniteSampler"))
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=5000))
log_processor = dict(by_epoch=False)
