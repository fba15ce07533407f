# What `mmdet-gbd train --data DIR` runs. With --weights, that file's model and pipelines take the place of these.
_base_ = "../gbd/faster_rcnn_gbd_dinov2_finetune.py"

# The same weights, trained for tighter boxes: the block sees each box where the screen has moved it, and scores
# follow overlap. Regions are most of a step's time, so there are few, and half of them are objects.
model = dict(
    rpn_head=dict(type="BatchedRPNHead"),
    roi_head=dict(
        type="RefiningRoIHead", bbox_head=dict(reg_decoded_bbox=True, loss_bbox=dict(type="GIoULoss", loss_weight=5))
    ),
    train_cfg=dict(rcnn=dict(sampler=dict(num=32, pos_fraction=0.5))),
    test_cfg=dict(rcnn=dict(passes=2, screen_thr=0.2, vote_iou=0.7)),
)

# A large folder gets only the first view, which is read in little over half the time of the second.
views = [[dict(_base_.resize, scale=(448, 336))], [_base_.resize, dict(type="RandomFlip", prob=1.0)]]
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="RandomChoice", transforms=views),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(batch_size=2, dataset=dict(pipeline=train_pipeline))

fit_to_data = dict()
min_epoch_images = 0
train_cfg = dict(_delete_=True, type="FineTuneLoop")
param_scheduler = None
optim_wrapper = dict(type="AmpOptimWrapper", loss_scale="dynamic")
val_cfg = dict(fp16=True)
val_evaluator = test_evaluator = dict(_delete_=True, type="GBDCocoMetric", metric="bbox")
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=200, max_keep_ckpts=2, save_param_scheduler=False))
log_processor = dict(by_epoch=False)
