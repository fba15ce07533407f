# What `mmdet-gbd train --data DIR` runs. With --weights, that file's model and pipelines take the place of these.
_base_ = "../gbd/faster_rcnn_gbd_dinov2_finetune.py"

fit_to_data = dict()
min_epoch_images = 0
train_cfg = dict(_delete_=True, type="FineTuneLoop")
param_scheduler = None
optim_wrapper = dict(type="AmpOptimWrapper", loss_scale="dynamic")
val_cfg = dict(fp16=True)
val_evaluator = test_evaluator = dict(_delete_=True, type="GBDCocoMetric", metric="bbox")
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=200, max_keep_ckpts=2, save_param_scheduler=False))
log_processor = dict(by_epoch=False)
